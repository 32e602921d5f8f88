"""Gives the build that the rack's recipe makes of some sources: from the store, or else by compiling.

The store holds each version's sources, which are state, and its last build, which can be made again.
"""

import asyncio
import json
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

import msgspec

from chainfold.common.errors import ChainfoldError
from chainfold.controller.build import build as builds
from chainfold.controller.build import recipes
from chainfold.controller.build.build import Build, Recipe
from chainfold.controller.build.process import BuildProcess, CompileRefused
from chainfold.controller.errors import Conflict
from chainfold.controller.rack.model import Rack
from chainfold.controller.store.manager import Store
from chainfold.controller.store.state import Version
from chainfold.synthesizer.frontends.bundle import Bundle

_SOURCES_FORMAT = 1
# What a build depends on: the recipe, the sources' name, `keep_rules` and the live heritage.
_Inputs = tuple[Recipe, str, bool, str | None]


class Unbuildable(Conflict):
    """A version's sources are lost or refused, so trying again will not help."""


class ProvedBuild(NamedTuple):
    build: Build
    data: bytes  # For the store.
    proof: str  # "whole", "narrowed", or "earlier" if it was not compiled just now.


def sources_name(bundle: Bundle) -> str:
    return f"sources-{recipes.digest(bundle)}"


def encoded_sources(bundle: Bundle) -> bytes:
    return zlib.compress(json.dumps({"format": _SOURCES_FORMAT} | bundle._asdict()).encode(), 1)


async def stored_build(store: Store, name: str) -> ProvedBuild | None:
    """None if it is missing or damaged."""
    if data := await store.read(name):
        with suppress(ChainfoldError):
            build = await asyncio.to_thread(builds.decoded, data)
            if build.id == name:
                return ProvedBuild(build, data, "earlier")
    return None


async def stored_sources(store: Store, version: Version) -> Bundle | None:
    """A version's sources. If their own copy is damaged, the one in its build will do."""
    if version.sources and (data := await store.read(version.sources)):
        with suppress(ValueError, LookupError, TypeError, zlib.error, msgspec.MsgspecError):
            values = json.loads(zlib.decompress(data))
            if values["format"] == _SOURCES_FORMAT:
                return msgspec.convert([values[key] for key in Bundle._fields], Bundle)
    found = await stored_build(store, version.build)
    return found.build.sources if found else None


class BuildCache:
    def __init__(self, rack: Rack, process: BuildProcess) -> None:
        self._rack = rack
        self._process = process
        # What came of compiling stored versions. A rebuild may have to wait for room or for a
        # rewriter, and is not compiled for each try.
        self._outcomes: dict[_Inputs, ProvedBuild | CompileRefused] = {}

    async def of_sources(self, name: str, bundle: Bundle, keep_rules: bool) -> ProvedBuild:
        """Builds `bundle` as that chain's next version, which keeps what it can of the live state."""
        rack, recipe = self._rack, self._rack.recipe
        options = recipes.options_for(rack.file.switch, keep_rules)
        made = self._outcomes.get(self._inputs(name, sources_name(bundle), keep_rules))
        if isinstance(made, ProvedBuild):
            return made
        earlier = await self.heritage(name)
        wanted = recipes.key(recipe, bundle, keep_rules, earlier)
        chain = rack.state.chains.get(name)
        for stored in [*([chain.live.version.build] if chain else []), *sorted(rack.state.builds)]:
            if recipes.key_of(stored) == wanted and (
                found := await stored_build(rack.store, stored)
            ):
                return found
        base = await rack.store.read(chain.live.version.build) if chain else None
        return ProvedBuild(
            *await self._process.call("build", bundle, options, recipe, base, earlier)
        )

    async def heritage(self, name: str) -> str:
        """The live version's NAT history, which is empty for a new chain."""
        if not (chain := self._rack.state.chains.get(name)):
            return ""
        if chain.live.version.heritage is not None:
            return chain.live.version.heritage
        sources = self._rack.build_at(chain.live).sources
        return str(await self._process.call("heritage_of", sources))

    async def of_version(self, name: str, version: Version) -> ProvedBuild:
        """Builds a stored version from its own sources and options, whatever build it had before."""
        which = f"version {version.number} of {name}"
        inputs = self._inputs(name, version.sources, version.keep_rules)
        if not (outcome := self._outcomes.get(inputs)):
            if not (bundle := await stored_sources(self._rack.store, version)):
                cause = f"the stored files of {which} are missing or damaged"
                raise Unbuildable(None, cause, "apply them again, or restore the state")
            try:
                outcome = await self.of_sources(name, bundle, version.keep_rules)
            except CompileRefused as error:
                outcome = error
            # A reload or another change during the compile makes the outcome out of date.
            if inputs == self._inputs(name, version.sources, version.keep_rules):
                self._outcomes[inputs] = outcome
        if isinstance(outcome, CompileRefused):
            cause = f"{which} no longer compiles: {outcome.cause}"
            remedy = f"{outcome.remedy}; then apply the corrected files"
            raise Unbuildable(outcome.place, cause, remedy)
        return outcome

    def keep_only(self, versions: Collection[Version]) -> None:
        """Frees what was compiled for any other version."""
        kept = {(self._rack.recipe, version.sources, version.keep_rules) for version in versions}
        self._outcomes = {key: made for key, made in self._outcomes.items() if key[:3] in kept}

    def _inputs(self, name: str, sources: str, keep_rules: bool) -> _Inputs:
        chain = self._rack.state.chains.get(name)
        return self._rack.recipe, sources, keep_rules, chain.live.version.heritage if chain else ""

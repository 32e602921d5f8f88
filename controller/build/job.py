"""Turns a chain's files into a proved `Build`, and says what it changes. It runs in a `BuildProcess`."""

import gc
import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path

from chainfold.common.errors import ChainfoldError
from chainfold.common.files import confined, read_text
from chainfold.common.source_quote import Sources
from chainfold.controller.build import live_trace, recipes
from chainfold.controller.build.build import Build, Recipe, decoded
from chainfold.controller.build.filter_edits import (
    edited_lines,
    filter_edits,
    only_add_drops,
    shortened,
)
from chainfold.controller.build.heritage import Heritage, following
from chainfold.controller.build.packing import pack
from chainfold.controller.build.priorities import with_steady_priorities
from chainfold.synthesizer.backends.p4.source import P4INFO, folder_or_bundled
from chainfold.synthesizer.driver import Compiled, Options, compile_chain
from chainfold.synthesizer.explain.changes.compare import compare, comparison_lines
from chainfold.synthesizer.frontends.bundle import Bundle
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model.chain import Branch, Chain
from chainfold.synthesizer.passes.lower.elements import lower
from chainfold.synthesizer.passes.prune.redundancy import PruneCache
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify import proof
from chainfold.synthesizer.verify.assertions import require_assertions
from chainfold.synthesizer.verify.incremental import IncrementalProver

_PROVED_REWRITERS = 2
_MOST_COMPARED = 60  # Rules of one filter, for a diff that takes no longer than the build.
_WHICH_PACKETS = "`chainfold diff` or --dry-run shows which packets such a change affects"
_REMEMBERED = 3
_THOROUGH_EVERY = 8

_Prover = Callable[[Chain, Mapping[str, bytes], Path | None], bool]

_prune_cache = PruneCache()
_tidied = count(1)
_prover = IncrementalProver()
_builds: dict[bytes, Build] = {}  # The last few of long filters, by their bytes in the store.


def _remember(data: bytes, build: Build) -> Build:
    _builds.pop(data, None)
    _builds[data] = build
    if len(_builds) > _REMEMBERED:
        del _builds[next(iter(_builds))]
    return build


@lru_cache(3)
def _read(bundle: Bundle) -> Chain:
    with confined(dict(bundle.files)):
        return read_chain(Path(bundle.main), dict(bundle.defines))


def _chain(bundle: Bundle, earlier: str) -> tuple[Chain, str]:
    """The chain as it follows a version with the heritage `earlier`, and its own."""
    return following(_read(bundle), earlier)


def _built_from(build: Build) -> Chain:
    return _chain(build.sources, build.heritage)[0]


def _fresh(data: bytes | None, options: Options, recipe: Recipe) -> Build | None:
    """The stored build, if it is whole and was made and proved just as it would be now."""
    try:
        build = _remember(data, _builds.get(data) or decoded(data)) if data else None
    except ChainfoldError:
        return None
    if build and recipes.key_of(build.id) == recipes.key(
        recipe, build.sources, options.keep_rules, build.heritage
    ):
        return build
    return None


def warm_up(data: bytes | None, options: Options, recipe: Recipe) -> None:
    """Build the running chain again, so that the first edit is as quick as later ones."""
    running = _fresh(data, options, recipe)
    if running and (chain := _built_from(running)).long_filters:
        with suppress(ChainfoldError):
            compiled, again = _editable(running.id, running.sources, chain, options, running)
            _prove(chain, compiled, again, _prover.proves)


def collect() -> None:
    """Frees what the last job has left. What is kept for the next edit is not looked through again."""
    gc.collect()
    gc.freeze()


def tidy() -> None:
    """Frees the sets of past proofs and, now and then, what was kept and is no longer needed."""
    if next(_tidied) % _THOROUGH_EVERY == 0:
        gc.unfreeze()
        collect()
    _prover.tidy()


def read(bundle: Bundle) -> None:
    """Read and cache the running chain, so that the first diff is as quick as later ones."""
    _read(bundle)


def follow(bundle: Bundle, history: str, question: live_trace.Question) -> live_trace.Answer:
    """For `why` and `trace --live`. `history` is the NAT history of the running version."""
    return live_trace.answer(_chain(bundle, history)[0], bundle, history, question)


def heritage_of(bundle: Bundle) -> str:
    """The NAT history of a version that was stored without one, and so starts from its files."""
    try:
        return _chain(bundle, "")[1]
    except ChainfoldError:  # Files that only an earlier release accepts can be replaced.
        return ""


def build(
    bundle: Bundle, options: Options, recipe: Recipe, running: bytes | None, earlier: str = ""
) -> tuple[Build, bytes, str]:
    """Returns the build, its bytes for the store, and its proof: "whole", or "narrowed" if incremental.

    `earlier` is the NAT history of the version that the build is to follow.
    """
    recipes.require_installed(recipe, options)
    chain, own_heritage = _chain(bundle, earlier)
    old = _fresh(running, options, recipe) if chain.long_filters else None
    # More drops cannot break an assertion.
    if chain.assertions and not (old and only_add_drops(filter_edits(_built_from(old), chain))):
        lower(chain)  # It raises for a chain that cannot be compiled.
        with confined(dict(bundle.files)):
            require_assertions(chain)
    name = recipes.key(recipe, bundle, options.keep_rules, own_heritage)
    new = None
    if chain.long_filters:
        # What cannot be compiled for any rules may still be compiled for the filter's own.
        with suppress(ChainfoldError):
            compiled, new = _editable(name, bundle, chain, options, old)
    kind = "narrowed"
    if not (new and _prove(chain, compiled, new, _prover.proves)):
        if not new:
            compiled = compile_chain(chain, options)
            new = pack(name, bundle, chain, compiled)
        _prove(chain, compiled, new, _require_proof)
        kind = "whole"
    new = replace(new, recipe=recipe, heritage=own_heritage)
    data = new.encoded()
    if chain.long_filters:
        _remember(data, new)
    return new, data, kind


def _editable(
    name: str, bundle: Bundle, chain: Chain, options: Options, running: Build | None
) -> tuple[Compiled, Build]:
    """A build that differs from the running one in as few entries as it can."""
    coded = running.coded if running else ()
    compiled = compile_chain(chain, options, memory=_prune_cache, coded=coded)
    new = with_steady_priorities(pack(name, bundle, chain, compiled), running)
    own = [zlib.crc32(new.program), new.coded, [key.priority for key, _, _ in new.entries]]
    return compiled, replace(new, id=f"{name}-{recipes.digest(own)[:12]}")


def changes(old: Bundle, new: Bundle, earlier: str = "", quick: bool = False) -> list[str]:
    """The lines of a diff, which are none if the chains are alike. `earlier` is the old NAT history.

    With `quick`, an edit that bears on many other rules is only quoted.
    """
    try:
        before = _read(old)
    except ChainfoldError as error:  # Files that only an earlier release accepts can be replaced.
        return [f"no diff, since the running version's files no longer compile: {error}"]
    chains, texts = [before, _read(new)], (dict(old.files), dict(new.files))
    if edits := filter_edits(*chains):
        chains = [shortened(chain, edits) for chain in chains]
        behaviours = (element.behaviour for element in chains[1].elements.values())
        if quick and any(
            isinstance(b, Branch) and len(b.cases) > _MOST_COMPARED for b in behaviours
        ):
            return [*edited_lines(edits, *map(Sources, texts)), _WHICH_PACKETS]
    try:
        found = compare(chains[0], chains[1], lambda _: None, texts, Heritage.of(earlier).nats)
        differs = found["changes"] or found["state"] or found.get("opaque")
        return comparison_lines(found) if differs else []
    except ChainfoldError as error:
        return [f"no diff: {error}"]


def _require_proof(chain: Chain, files: Mapping[str, bytes], p4src: Path | None) -> bool:
    if findings := proof.verify(chain, files, p4src=p4src).findings:
        first = "; ".join(line.strip() for line in findings[0].lines()[:6])
        cause = f"the compiled chain does not verify: {first}"
        raise ChainfoldError(None, cause, "nothing was changed; please report this")
    return True


def _prove(chain: Chain, compiled: Compiled, build: Build, prover: _Prover) -> bool:
    """Prove the build's entries as the controller links them, on a rack with a compile's ports."""
    options = compiled.options
    rack, target = compiled.rack._replace(rewriter_count=_PROVED_REWRITERS), compiled.target
    entries = target.layout(build.bank_size).whole(build, rack.allocation(), rack.wiring)
    found = report.report(compiled) | {"rewriter_ports": rack.rewriters}
    files = {
        "report.json": json.dumps(found).encode(),
        report.PROGRAM_FILE: build.program,
        target.file: target.serialise(entries),
    }
    p4info = folder_or_bundled(options.p4src) / P4INFO
    own = {str(p4info): read_text(p4info)} if options.target == "p4" else {}
    with confined(dict(build.sources.files) | own):
        return prover(chain, files, options.p4src)

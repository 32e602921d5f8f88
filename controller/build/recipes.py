"""All that decides a build besides the chain's own files: the compiler, the pipeline and the settings.

A build is a cache. It is found by a key made from its sources and its recipe, and it is stale once the
rack's recipe is another. Each part of a recipe is read from the thing itself, so that nobody has to
remember to raise a version number.
"""

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.paths import PACKAGE
from chainfold.controller.build.build import Recipe
from chainfold.controller.config.rackfile import SwitchConfig
from chainfold.synthesizer.backends.p4.source import P4INFO, folder_or_bundled
from chainfold.synthesizer.driver import Options
from chainfold.synthesizer.frontends.bundle import Bundle

# Whole packages, though only some of their modules make builds. A needless rebuild loses nothing,
# and a list of modules could miss the one that has a fix.
_PACKAGES = ("common", "synthesizer", "controller")


class Outdated(ChainfoldError):
    """The compiler or the P4 program on disk is no longer the one that the controller read."""


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def _contents(folder: Path, paths: Iterable[Path]) -> list[tuple[str, str]]:
    """Each file's name within the folder, with a digest of its bytes."""
    try:
        return sorted(
            (str(path.relative_to(folder)), hashlib.sha256(path.read_bytes()).hexdigest())
            for path in paths
            if path.is_file()
        )
    except OSError as error:
        place = Place(str(error.filename))
        raise Outdated(place, f"cannot read it: {error.strerror}", "check its mode") from None


def _libraries() -> list[tuple[str, str]]:
    found = []
    for requirement in metadata.requires("chainfold") or ():
        if "extra ==" not in requirement:
            name = re.split(r"[^\w.-]", requirement)[0]
            with suppress(metadata.PackageNotFoundError):
                found.append((name, metadata.version(name)))
    return sorted(found)


def installed_compiler() -> str:
    """A digest of the code that is on disk now, and of the libraries and the Python that run it."""
    paths = (
        Path(folder, name)
        for package in _PACKAGES
        for folder, _, names in os.walk(PACKAGE / package)
        if "__pycache__" not in folder
        for name in names
    )
    return digest([_contents(PACKAGE, paths), _libraries(), sys.version_info[:2]])


@cache
def running_compiler() -> str:
    """The digest of the compiler that this process loaded. The first call must come as it starts."""
    return installed_compiler()


def _pipeline(options: Options) -> str:
    if options.target != "p4":
        return ""
    folder = folder_or_bundled(options.p4src)
    return digest(_contents(folder, [*folder.rglob("*.p4"), folder / P4INFO]))


def options_for(switch: SwitchConfig, keep_rules: bool = False) -> Options:
    return Options(
        switch.target,
        switch.exact,
        rewriters=0,
        max_tables=switch.tables,
        p4src=switch.p4src,
        keep_rules=keep_rules,
    )


def recipe_for(options: Options) -> Recipe:
    """Every option is a setting, but for the P4 program's path and what belongs to a version."""
    settings = {k: v for k, v in vars(options).items() if k not in ("p4src", "keep_rules")}
    return Recipe(running_compiler(), _pipeline(options), digest(repr(settings)))


def key(recipe: Recipe, bundle: Bundle, keep_rules: bool, heritage: str = "") -> str:
    """The id of the build that these make, or its first part. `heritage` is its own NAT history."""
    return digest([recipe, bundle, keep_rules, heritage])


def key_of(build_id: str) -> str:
    """A build of a long filter depends on the one that it followed, so its id has a second part."""
    return build_id.partition("-")[0]


def require_installed(recipe: Recipe, options: Options) -> None:
    """A compile reads its code and the P4 program from disk, so they must still be the recipe's."""
    if not recipe.compiler == running_compiler() == installed_compiler():
        cause = "another release of chainfold has been installed since the controller started"
        raise Outdated(None, cause, "restart the controller")
    if recipe.pipeline != _pipeline(options):
        cause = "the P4 program has been edited since the controller read it"
        raise Outdated(Place(str(folder_or_bundled(options.p4src))), cause, "reload the controller")

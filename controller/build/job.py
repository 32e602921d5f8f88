"""Turns a chain's files into a proved `Build`, and says what it changes. It runs in a `BuildProcess`."""

import json
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from chainfold.common.errors import ChainfoldError
from chainfold.common.files import confined, read_text
from chainfold.controller.build import incremental, live_trace, recipes
from chainfold.controller.build.build import Build, Recipe, decoded
from chainfold.controller.build.packing import pack
from chainfold.synthesizer.backends.p4.source import P4INFO, folder_or_bundled
from chainfold.synthesizer.driver import Compiled, Options, compile_chain
from chainfold.synthesizer.explain.changes.compare import compare, comparison_lines
from chainfold.synthesizer.frontends.bundle import Bundle
from chainfold.synthesizer.frontends.load import read_chain
from chainfold.synthesizer.model import nat_history
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.passes.lower.elements import lower
from chainfold.synthesizer.passes.prune.redundancy import PruneCache
from chainfold.synthesizer.report import report
from chainfold.synthesizer.verify import proof
from chainfold.synthesizer.verify.assertions import require_assertions
from chainfold.synthesizer.verify.incremental import AddedDrops, added_drops

_PROVED_REWRITERS = 2
_NARROWED_ENTRIES = 500  # A smaller build is proved whole.

_prune_cache = PruneCache()
_decoded = lru_cache(2)(decoded)


@lru_cache(3)
def _read(bundle: Bundle) -> Chain:
    with confined(dict(bundle.files)):
        return read_chain(Path(bundle.main), dict(bundle.defines))


def _chain(bundle: Bundle, earlier: str) -> tuple[Chain, str]:
    """The chain as it follows a version with the NAT history `earlier`, and its own history."""
    chain, own = nat_history.apply_history(_read(bundle), nat_history.decode_history(earlier))
    return chain, nat_history.encode_history(own)


def _built_from(build: Build) -> Chain:
    return _chain(build.sources, build.heritage)[0]


def _fresh(data: bytes | None, options: Options, recipe: Recipe) -> Build | None:
    """The stored build, if it is whole and was made and proved just as it would be now."""
    try:
        build = _decoded(data) if data else None
    except ChainfoldError:
        return None
    if build and build.id == recipes.key(recipe, build.sources, options.keep_rules, build.heritage):
        return build
    return None


def warm_up(data: bytes | None, options: Options, recipe: Recipe) -> None:
    """Compile the running build's chain, so that the first change is as quick as later ones."""
    build = _fresh(data, options, recipe)
    if build and len(build.entries) > _NARROWED_ENTRIES:
        compile_chain(_built_from(build), options, memory=_prune_cache)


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
) -> tuple[Build, bytes, bool]:
    """Returns the build, its bytes for the store, and whether its proof rests on the `running` one's.

    `earlier` is the NAT history of the version that the build is to follow.
    """
    recipes.require_installed(recipe, options)
    chain, own_heritage = _chain(bundle, earlier)
    old = _fresh(running, options, recipe)
    narrowing = None
    if old and len(old.entries) > _NARROWED_ENTRIES:
        narrowing = added_drops(_built_from(old), chain)
    if chain.assertions and not narrowing:  # More drops cannot break an assertion.
        lower(chain)  # It raises for a chain that cannot be compiled.
        with confined(dict(bundle.files)):
            require_assertions(chain)
    compiled = compile_chain(chain, options, memory=_prune_cache)
    name = recipes.key(recipe, bundle, options.keep_rules, own_heritage)
    new = replace(pack(name, bundle, chain, compiled), recipe=recipe, heritage=own_heritage)
    if narrowing and not (old and incremental.alike_elsewhere(narrowing, old, new)):
        narrowing = None
    _prove(chain, compiled, new, narrowing)
    return new, new.encoded(), bool(narrowing)


def changes(old: Bundle, new: Bundle, earlier: str = "") -> list[str]:
    """The lines of a diff, which are none if the chains are alike. `earlier` is the old NAT history."""
    try:
        before = _read(old)
    except ChainfoldError as error:  # Files that only an earlier release accepts can be replaced.
        return [f"no diff, since the running version's files no longer compile: {error}"]
    chains = [before, _read(new)]
    if narrowing := added_drops(*chains) or added_drops(*chains[::-1]):
        chains = [narrowing.chain(chain) for chain in chains]
    try:
        texts = dict(old.files), dict(new.files)
        found = compare(
            chains[0], chains[1], lambda _: None, texts, nat_history.decode_history(earlier)
        )
        differs = found["changes"] or found["state"] or found.get("opaque")
        return comparison_lines(found) if differs else []
    except ChainfoldError as error:
        return [f"no diff: {error}"]


def _prove(chain: Chain, compiled: Compiled, build: Build, narrowing: AddedDrops | None) -> None:
    """Prove the build's entries as the controller links them, on a rack with a compile's ports."""
    options = compiled.options
    if narrowing:
        build = incremental.shortened(narrowing, build)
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
        findings = proof.verify(chain, files, p4src=options.p4src, narrowing=narrowing).findings
    if findings:
        first = "; ".join(line.strip() for line in findings[0].lines()[:6])
        cause = f"the compiled chain does not verify: {first}"
        raise ChainfoldError(None, cause, "nothing was changed; please report this")

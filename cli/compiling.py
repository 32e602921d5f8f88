"""Compiles a chain for a command, and refuses one that breaks its own assertions."""

from collections.abc import Callable

from chainfold.synthesizer import driver
from chainfold.synthesizer.model.chain import Chain


def compile_checked(
    chain: Chain, options: driver.Options, announce: Callable[[str], None]
) -> driver.Compiled:
    compiled = driver.compile_chain(chain, options, announce)
    if chain.assertions:
        # Imported here because the verifier takes long to load, and most chains assert nothing.
        from chainfold.synthesizer.verify.assertions import require_assertions

        announce("proving the assertions")
        require_assertions(chain)
    return compiled

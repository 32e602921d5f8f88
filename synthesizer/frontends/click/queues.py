"""Queues, schedulers and shapers. A folded chain holds no packet, so each passes everything at once.

That is faithful for a queue or a scheduler, unless its arguments stop some packets for ever. It is
not for a shaper, which is therefore accepted only where the operator has given up its pacing.
"""

import re
from collections.abc import Mapping

from chainfold.synthesizer.frontends.click import arguments, values
from chainfold.synthesizer.frontends.click.context import MANY, Context, ElementClass, each
from chainfold.synthesizer.frontends.click.lexer import Text
from chainfold.synthesizer.model.chain import Behaviour, Forward

# A Click variable, so that -D, a YAML chain and the file itself can all set it, and a rack stores it.
PACING_VARIABLE = "CHAINFOLD_PACING"

_BURST = "BURST BURST_DURATION BURST_SIZE BURST_BYTES ACTIVE"
# Each shaper's positional arguments, and its other keywords.
_SHAPER_ARGUMENTS = {
    "Shaper": ("RATE", ""),
    "BandwidthShaper": ("RATE", ""),
    "DelayShaper": ("DELAY", "BURST"),
    "RatedUnqueue": ("RATE", _BURST),
    "BandwidthRatedUnqueue": ("RATE", f"{_BURST} EXTRA_LENGTH LINK_RATE"),
    "DelayUnqueue": ("DELAY", ""),
    "LinkUnqueue": ("LATENCY BANDWIDTH", ""),
}
_ZERO_WITH_UNIT = re.compile(r"[0.]+\s*(?![xX])[A-Za-z/]*")
_USE_DISCARD = "remove that, or use Discard"


def may_drop_pacing(defines: Mapping[str, Text]) -> bool:
    """Whether a file with these variables may have its shapers pass everything."""
    if PACING_VARIABLE not in defines:
        return False
    text, place = defines[PACING_VARIABLE]
    wanted = f"drop or refuse, as ${PACING_VARIABLE} must be"
    choices = {"drop": True, "refuse": False}
    return arguments.convert(arguments.unquote(text), place, choices.get, wanted)


def refuse_inactive(context: Context, given: arguments.Keywords) -> None:
    if not given.flag("ACTIVE", True) or "LIMIT" in given:
        raise context.refuse("ACTIVE false or a LIMIT", _USE_DISCARD)


def _is_zero(text: str) -> bool:
    return values.integer(text) == 0 or bool(_ZERO_WITH_UNIT.fullmatch(text))


def refuse_zero(context: Context, given: arguments.Keywords, *names: str) -> None:
    for name in names:
        if name in given and _is_zero(given.get(name, str, "a number")):
            raise context.refuse(f"{name} 0, which passes no packet,", _USE_DISCARD)


def _queue(context: Context) -> Behaviour:
    refuse_zero(context, context.keywords("CAPACITY", "BLOCKING NOUSELESS"), "CAPACITY")
    return Forward()


def _unqueue(context: Context) -> Behaviour:
    given = context.keywords("BURST", "ACTIVE LIMIT QUIET SIGNAL")
    refuse_inactive(context, given)
    refuse_zero(context, given, "BURST")
    return Forward()


def _scheduler(context: Context) -> Behaviour:
    context.keywords("QUANTUM" if context.instance.kind == "DRRSched" else "")
    return Forward()


def _stride_scheduler(context: Context) -> Behaviour:
    for number, (text, place) in enumerate(context.instance.arguments):
        if arguments.convert(text, place, values.integer, "a number of tickets") == 0:
            what = f"no tickets for input {number}, which then passes no packet,"
            raise context.refuse(what, "give it some, or lead its packets to Discard")
    return Forward()


def _shaper(context: Context) -> Behaviour:
    given = context.keywords(*_SHAPER_ARGUMENTS[context.instance.kind])
    refuse_inactive(context, given)
    refuse_zero(context, given, "RATE", "BANDWIDTH")
    return Forward(paces=True)


SHAPERS = dict.fromkeys(_SHAPER_ARGUMENTS, ElementClass(_shaper))
CLASSES: dict[str, ElementClass] = {
    **each(
        "Queue SimpleQueue FullNoteQueue NotifierQueue ThreadSafeQueue FrontDropQueue",
        ElementClass(_queue, outputs=(1, 2)),
    ),
    "Unqueue": ElementClass(_unqueue),
    **each(
        "RoundRobinSched SimpleRoundRobinSched PrioSched SimplePrioSched DRRSched",
        ElementClass(_scheduler, inputs=MANY),
    ),
    "StrideSched": ElementClass(_stride_scheduler, inputs=MANY),
}

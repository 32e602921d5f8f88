"""FastClick's variants of Click's elements, and its helpers for threads, batches and buffers.

A variant differs from its original in how it locks or batches, and does the same to a packet.
"""

from chainfold.synthesizer.frontends.click import arguments, values
from chainfold.synthesizer.frontends.click.context import MANY, Context, ElementClass, each
from chainfold.synthesizer.frontends.click.operations import annotation, without_arguments
from chainfold.synthesizer.frontends.click.queues import refuse_inactive, refuse_zero
from chainfold.synthesizer.model.chain import Behaviour, Forward
from chainfold.synthesizer.model.operations import Distribute

# Each original's variants, which take the same ports and arguments.
_SAME_AS = {
    "Counter": (
        "CounterMP CounterAtomic CounterLock CounterLockMP CounterPLockMP CounterRW CounterPRW "
        "CounterRWMP CounterPRWMP CounterRxWMP CounterRxWMPPR CounterRxWMPPW CounterRCU CounterRCUMP"
    ),
    "AverageCounter": (
        "AverageCounterMP AverageCounterIMP AverageBatchCounter BatchStats TimestampAccum "
        "TimestampAccumMP"
    ),
    "Null": (
        "Null1 Null2 Null3 Null4 Null5 Null6 Null7 Null8 PushNull PullNull EnsureHeadroom "
        "SpinlockAcquire SpinlockRelease"
    ),
    "Queue": "QuickNoteQueue MSQueue CPUQueue",
    "Discard": "DiscardNoFree DiscardNoFreeBuffer",
    "FromDPDKDevice": "FromDPDKDeviceXCHG",
    "ToDPDKDevice": "ToDPDKDeviceXCHG",
    "StaticThreadSched": "BalancedThreadSched SpinlockInfo TSCClock JiffieClock ClickyInfo",
}


def _mark_mac(context: Context) -> Behaviour:
    """Every frame arrives with this mark, so it does nothing unless it moves the mark."""
    given = context.keywords("OFFSET LENGTH")
    if any(
        given.get(name, values.integer, "a number of bytes", 0) for name in ("OFFSET", "LENGTH")
    ):
        remedy = "remove that, and mark the IP header with MarkIPHeader"
        raise context.refuse("an OFFSET or a LENGTH", remedy)
    return Forward(needs_frame=True)


def _pipeliner(context: Context) -> Behaviour:
    others = "ACTIVE ALWAYS_UP DIRECT_TRAVERSAL NOUSELESS VERBOSE PREFETCH"
    refuse_inactive(context, context.keywords("CAPACITY BURST BLOCKING", others))
    return Forward()


def _min_batch(context: Context) -> Behaviour:
    if context.keywords("BURST TIMER").get("TIMER", str, "a time", "-1").startswith("-"):
        raise context.refuse("no TIMER, which may hold packets for ever,", "give it one")
    return Forward()


def _multi_scheduler(context: Context) -> Behaviour:
    refuse_zero(context, context.keywords("N"), "N")
    return Forward()


def _ensure_buffer(context: Context) -> Behaviour:
    if context.keywords("FORCE_COPY EXTRA_HEADROOM", "FAIL").flag("FAIL", False):
        raise context.refuse("FAIL true, which drops packets by their buffers,", "remove that")
    return Forward()


def _exact_paint_switch(context: Context) -> Behaviour:
    """Each MAP names the colour of the next output."""
    instance = context.instance
    maps = [a for a in instance.arguments if arguments.first_word(a.text)[0] == "MAP"]
    others = [a for a in instance.arguments if a not in maps]
    given = arguments.Keywords(instance.kind, instance.place, others, "ANNO", "DEFAULT")
    outputs: dict[int, tuple[int, ...]] = {}
    for output, (text, place) in enumerate(maps):
        word = arguments.first_word(text)[1]
        colour = arguments.convert(word, place, values.integer_in(0, 255), "a colour up to 255")
        outputs[colour] = (output,) if output < context.outputs else ()
    default = given.get("DEFAULT", str, "an output", "-1")
    otherwise = () if default == "-1" else (context.output(default, instance.place),)
    return Distribute(otherwise, annotation(context, given), tuple(outputs.items()))


def variants_of(originals: dict[str, ElementClass]) -> dict[str, ElementClass]:
    return {
        **{name: originals[kind] for kind, names in _SAME_AS.items() for name in names.split()},
        "MarkMACHeader": ElementClass(_mark_mac),
        "Pipeliner": ElementClass(_pipeliner, inputs=MANY),
        "MinBatch": ElementClass(_min_batch),
        "RoundRobinMultiSched": ElementClass(_multi_scheduler, inputs=MANY),
        "EnsureDPDKBuffer": ElementClass(_ensure_buffer),
        "ExactPaintSwitch": ElementClass(_exact_paint_switch, outputs=(1, MANY)),
        # These have an output for each thread. A chain means what it does in Click with one thread.
        **each(
            "CPUSwitch ExactCPUSwitch",
            ElementClass(without_arguments(Distribute((0,))), outputs=(1, MANY)),
        ),
    }

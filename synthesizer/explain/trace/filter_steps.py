"""Says what a step of a filter did with a packet."""

from chainfold.synthesizer.model.filter_steps import (
    ClampMSS,
    FilterStep,
    NoNewFlow,
    RateLimit,
    Recent,
    Reject,
)


def outcome_words(does: FilterStep, frame: bytes, output: int | None, result: bytes) -> str:
    match does:
        case Reject():
            return "drop, with no answer" if output is None else f"drop, and answer with {does}"
        case RateLimit():
            return f"{'over' if output else 'within'} the limit of {does}"
        case Recent():
            return f"{does}: {'no match' if output else 'a match'}"
        case ClampMSS():
            if output is None:
                return "drop, since the TCP header is malformed"
            if result == frame:
                return "the MSS is left as it is"
            return f"the MSS is now at most {does.mss}"
        case NoNewFlow():
            return "drop, since it has no flow and the rules admit no new one"

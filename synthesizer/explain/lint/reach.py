"""Finds the elements to which no packet can come."""

from collections.abc import Callable, Iterable

from chainfold.synthesizer.explain.lint.findings import LintFinding, listed
from chainfold.synthesizer.model.chain import Chain, Discard, Element, Receive, Send, device_name


def unreachable(chain: Chain, used: Callable[[Element], Iterable[int]]) -> list[LintFinding]:
    """One finding for each element that starts a dead branch.

    `used` gives the outputs of an element that packets can take. It is asked once about each element
    that they reach.
    """

    def every(element: Element) -> range:
        return range(len(element.outputs))

    reached: set[str] = set()
    _spread(chain, [chain.receivers[port] for port in chain.entries], used, reached)
    # Discard also stands for elements that only hold settings.
    reached |= {e.name for e in chain.elements.values() if isinstance(e.behaviour, Discard)}
    dead = [element for element in chain.elements.values() if element.name not in reached]
    followers = {name for element in dead for name in _next(chain, element, every(element))}
    feeders = {
        wire.element: f"output {number} of {element.name}"
        for element in chain.elements.values()
        for number, wire in enumerate(element.outputs)
        if wire.element not in reached
    }
    findings = []
    # A dead copy of a firewall's rules says nothing of their lines, which are judged by themselves.
    heads = (element for element in dead if not element.is_derived)
    for element in sorted(heads, key=lambda element: element.name in followers):
        if behind := _spread(chain, [element.name], every, reached):
            if isinstance(element.behaviour, Receive):
                why = f"nothing comes in at {device_name(element.name, element.behaviour.device)}"
            elif element.name in feeders:
                why = f"none takes {feeders[element.name]}"
            else:
                why = "nothing leads to it"
            message = f"no packet reaches {element.kind} {element.name}, since {why}"
            if behind[1:]:
                message += f"; behind it {'are' if behind[2:] else 'is'} {listed(behind[1:])}"
            findings.append(LintFinding("unreachable", element.place, message, element.name))
    return findings


def _spread(
    chain: Chain, starts: list[str], used: Callable[[Element], Iterable[int]], seen: set[str]
) -> list[str]:
    """The elements from `starts` on that were not yet `seen`, and now are."""
    found, waiting = [], list(starts)
    for name in waiting:
        if name not in seen:
            seen.add(name)
            found.append(name)
            waiting += _next(chain, chain.elements[name], used(chain.elements[name]))
    return found


def _next(chain: Chain, element: Element, outputs: Iterable[int]) -> list[str]:
    inputs = chain.inputs_after(element)
    if isinstance(element.behaviour, Send):
        return [to.element for to in inputs]
    return [inputs[n].element for n in outputs if n < len(inputs)]

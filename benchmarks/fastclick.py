"""Gives FastClick the unsynthesized chain, in the form in which it runs fastest."""

from pathlib import Path

from chainfold.common.files import read_text
from chainfold.synthesizer.frontends.click.flatten import Instance, flatten
from chainfold.synthesizer.frontends.click.parser import parse
from chainfold.synthesizer.model.chain import Chain, Receive, Send, device_name

LEFT_OUT = ("Queue", "AverageCounter", "Counter", "DriverManager")  # They would only slow it down.


def as_one_click_file(chain: Chain, buffers: int, burst: int) -> str:
    """One process for the whole chain, with links as direct connections."""
    instances: dict[str, Instance] = {}
    for function, file in {e.function: e.place.file for e in chain.elements.values()}.items():
        flat = flatten(parse(read_text(Path(file)), file))
        instances |= {f"{function}/{name}": instance for name, instance in flat.instances.items()}
    names = {name: f"e{number}" for number, name in enumerate(chain.elements)}

    def target(name: str, port: int) -> str:
        element = chain.elements[name]
        if isinstance(element.behaviour, Send):
            device = device_name(name, element.behaviour.device)
            if device not in chain.links:
                return f"out{chain.ports.index(device)}"
            element = chain.elements[chain.receivers[chain.links[device]]]
        elif element.kind not in LEFT_OUT:
            return f"[{port}] {names[name]}"
        return target(*element.outputs[0])

    declarations = [
        f"out{chain.ports.index(port)} :: ToDPDKDevice({chain.ports.index(port)}, BLOCKING false, BURST {burst});"
        for port in chain.exits
    ]
    first = chain.elements[chain.receivers[chain.entries[0]]]
    wires = [
        f"source :: FromDPDKDevice(0, PROMISC false, BURST {burst}) -> {target(*first.outputs[0])};"
    ]
    for name, element in chain.elements.items():
        if isinstance(element.behaviour, Receive):
            # FastClick wants every input wired, also those that no packet comes to.
            wires.append(f"Idle -> {target(*element.outputs[0])};")
        elif not isinstance(element.behaviour, Send) and element.kind not in LEFT_OUT:
            given = ", ".join(argument.text for argument in instances[name].arguments)
            for mapper in (n for n, e in chain.elements.items() if e.kind == "RoundRobinIPMapper"):
                given = names[mapper] if given == mapper.rpartition("/")[2] else given
            declarations.append(f"{names[name]} :: {element.kind}({given});")
            wires += [
                f"{names[name]} [{n}] -> {target(*to)};" for n, to in enumerate(element.outputs)
            ]
    return "\n".join([f"DPDKInfo({buffers});", *declarations, *wires])

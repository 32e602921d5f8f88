"""The elements by which packets enter and leave a function.

Settings that only tune input and output are accepted and have no effect. Those that change which
packets arrive, or what is in them, are refused.
"""

from chainfold.synthesizer.frontends.click import arguments, values
from chainfold.synthesizer.frontends.click.context import Context, ElementClass, each
from chainfold.synthesizer.frontends.click.queues import refuse_inactive
from chainfold.synthesizer.model import chain
from chainfold.synthesizer.model.chain import Behaviour

_ETHERNET_MTU = 1500


def _device(given: arguments.Keywords, name: str) -> str:
    def plain(text: str) -> str | None:
        usable = text.isprintable() and 0 < len(text) <= 100 and not set(text) & set("/ $")
        return text if usable else None

    return given.get(name, plain, "a device name without spaces or slashes")


def _refuse_short_frames(context: Context, given: arguments.Keywords, name: str) -> None:
    """Refuses a length limit that would cut ordinary packets. A full-sized one only sizes buffers."""
    if given.get(name, values.integer, "a number of bytes", _ETHERNET_MTU) < _ETHERNET_MTU:
        remedy = "remove it, and use CheckLength to drop long packets"
        raise context.refuse(f"{name} under {_ETHERNET_MTU}", remedy)


def _from_device(context: Context) -> Behaviour:
    given = context.keywords(
        "DEVNAME PROMISC SNAPLEN",
        "SNIFFER FORCE_IP METHOD CAPTURE BPF_FILTER PROTOCOL OUTBOUND HEADROOM ENCAP BURST TIMESTAMP",
    )
    for name, harmless in (("BPF_FILTER", ""), ("PROTOCOL", "0"), ("ENCAP", "ETHER")):
        if given.get(name, str, "text", harmless) != harmless:
            raise context.refuse(name, "select packets with a Classifier or an IPFilter")
    if given.flag("OUTBOUND", False):
        raise context.refuse("OUTBOUND true", "remove it, and copy what is sent with a Tee")
    _refuse_short_frames(context, given, "SNAPLEN")
    marks = given.flag("FORCE_IP", False)
    return chain.Receive(_device(given, "DEVNAME"), notes_broadcasts=True, marks_ip=marks)


def _to_device(context: Context) -> Behaviour:
    return chain.Send(_device(context.keywords("DEVNAME BURST", "METHOD DEBUG"), "DEVNAME"))


def _from_dpdk(context: Context) -> Behaviour:
    others = "PROMISC BURST NDESC MAC MTU ALLOW_NONEXISTENT N_QUEUES MAXTHREADS VERBOSE NUMA"
    others += " MINQUEUES MAXQUEUES THREADOFFSET NUMA_NODE SCALE MAX_RSS RETA_SIZE RX_INTR PAUSE"
    given = context.keywords("PORT QUEUE", others + " CLEAR ACTIVE")
    refuse_inactive(context, given)
    _refuse_short_frames(context, given, "MTU")
    if given.get("QUEUE", values.integer, "a queue's number", 0):
        raise context.refuse("a QUEUE other than 0", "remove it; the rewriters share out the port")
    if "MAC" in given and not given.flag("PROMISC", True):
        remedy = "remove them, and put a HostEtherFilter with that address after it"
        raise context.refuse("a MAC and PROMISC false", remedy)
    return chain.Receive(_device(given, "PORT"), notes_broadcasts=False)


def _to_dpdk(context: Context) -> Behaviour:
    others = "IQUEUE BLOCKING BURST TIMEOUT NDESC ALLOW_NONEXISTENT N_QUEUES VERBOSE"
    others += " MAXQUEUES MAXTHREADS"
    return chain.Send(_device(context.keywords("PORT QUEUE", others), "PORT"))


def _host(context: Context) -> Behaviour:
    """Treats the kernel as one more port: `host`, or `host-NAME` where a device has the name."""
    given = context.keywords(
        "DEVNAME DST", "PREFIX GATEWAY ETHER HEADROOM MTU SNIFFERS ALLOW_NONEXISTENT"
    )
    if given.flag("SNIFFERS", False):
        return chain.Discard()  # Only sniffers would see the packets, not the host's stack.
    name = _device(given, "DEVNAME") if "DEVNAME" in given else "host"
    devices = (
        i for i in context.siblings.values() if i.kind in ("FromDevice", "PollDevice", "ToDevice")
    )
    if any(i.arguments and arguments.words(i.arguments[0].text)[-1:] == [name] for i in devices):
        name = f"host-{name}"
    receives = context.instance.kind == "FromHost"
    return chain.Receive(name, notes_broadcasts=False) if receives else chain.Send(name)


CLASSES: dict[str, ElementClass] = {
    **each("FromDevice PollDevice", ElementClass(_from_device, inputs=0)),
    "FromDPDKDevice": ElementClass(_from_dpdk, inputs=0),
    "FromHost": ElementClass(_host, inputs=0),
    "ToDevice": ElementClass(_to_device, outputs=(0, 0)),
    "ToDPDKDevice": ElementClass(_to_dpdk, outputs=(0, 0)),
    "ToHost": ElementClass(_host, outputs=(0, 0)),
}

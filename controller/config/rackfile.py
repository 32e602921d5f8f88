"""Reads a rack file. docs/rack.md describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text
from chainfold.common.prefixes import Prefix, parse_prefix
from chainfold.controller.config.addresses import API, Address, Identity, parse_address
from chainfold.synthesizer.frontends.yaml import document, schema
from chainfold.synthesizer.frontends.yaml.document import Node

AGENT = "(agent)"  # The name of the agent's link among the ports. No other can be written so.

_STATE = "/var/lib/chainfold/state.db"
_SHORTEST_TOKEN = 16
_MOST_P4_PORT = 510
_OPENFLOW = ("ovs", "openflow13")
_TARGETS_OF_KEY = {  # The switch's keys that mean something only to some targets.
    **dict.fromkeys(("p4src", "p4info", "config"), ("p4",)),
    **dict.fromkeys(("tables", "database"), (*_OPENFLOW, "onos")),
    "listen": _OPENFLOW,
    "routes": ("ovs", "p4"),
    "device": ("p4", "onos"),
    "login": ("onos",),
}


class SwitchConfig(NamedTuple):
    target: str
    address: Address
    listens: bool  # The switch makes the connection.
    device: str
    entries: int | None  # In all of its tables together.
    tables: int
    exact: bool
    p4src: Path | None
    pipeline: tuple[Path, Path] | None  # A P4Info and a configuration.
    login: str  # "USER:PASSWORD", or empty.
    database: Address | None  # Open vSwitch's ovsdb-server.
    routes: int | None = None  # The most live routes to put in it.


class RewriterConfig(NamedTuple):
    ports: tuple[int, ...]  # On the switch. Several are a bundle.
    address: Address
    logs: Path | None

    @property
    def port(self) -> int:
        """The first stands for all."""
        return self.ports[0]


@dataclass(frozen=True)
class RackFile:
    path: Path
    switch: SwitchConfig
    ports: dict[str, tuple[int, ...]]
    rewriters: dict[str, RewriterConfig]
    api: tuple[Address, ...]
    tokens: dict[str, str]  # Each secret's role.
    sqlite: Path | None  # With etcd too, it is where the state was before.
    etcd: tuple[Address, ...]
    prefix: str
    identity: Identity | None
    bundles: dict[str, bool]  # Those of `ports` that are bundles, and whether each uses LACP.
    protected: tuple[Prefix, ...]  # No block may overlap these.


class _Reader:
    def __init__(self, path: Path) -> None:
        self._folder = path.parent.absolute()
        self.root = document.load(read_text(path), str(path))
        text = Path(__file__).with_name("rack.schema.json").read_text(encoding="utf-8")
        schema.validate(self.root, text, "the rack")

    def section(self, key: str) -> Node:
        return self.root.members.get(key, Node(None, self.root.place))

    def path(self, owner: Node, key: str) -> Path | None:
        return self._folder / owner[key].text if key in owner else None

    def address(self, node: Node, *schemes: str) -> Address:
        address = parse_address(node.text, node.place, self._folder)
        if schemes and address.scheme not in schemes:
            cause = f"{address.scheme}: will not do here"
            raise ChainfoldError(node.place, cause, f"use {' or '.join(schemes)}")
        if address.scheme == "tls" and "tls" not in self.root:
            remedy = "add 'tls', with 'ca', 'certificate' and 'key'"
            raise ChainfoldError(node.place, f"{address} needs a certificate", remedy)
        return address

    def identity(self) -> Identity | None:
        if "tls" not in self.root:
            return None
        found = Identity(*(self._folder / self.root["tls"][key].text for key in Identity._fields))
        try:
            found.context(serving=False)
        except ChainfoldError as error:
            raise ChainfoldError(self.root["tls"].place, error.cause, error.remedy) from None
        return found

    def switch(self) -> SwitchConfig:
        node = self.root["switch"]
        target = node["target"].text
        for key in node.members:
            if key in _TARGETS_OF_KEY and target not in _TARGETS_OF_KEY[key]:
                cause = f"'{key}' means nothing to target {target}"
                raise ChainfoldError(node[key].place, cause, "remove it")
        device = node.text_of("device") or ("1" if target == "p4" else "")
        if (target == "onos" and not device) or (target == "p4" and not device.isdecimal()):
            remedy = "add 'device: 1' for P4Runtime, or 'device: of:0000000000000001' for ONOS"
            raise ChainfoldError(node.place, "the switch needs its 'device'", remedy)
        p4info, config, login = (self.path(node, key) for key in ("p4info", "config", "login"))
        given = node["listen" if "listen" in node else "connect"]
        return SwitchConfig(
            target,
            self.address(given, *("tcp", "tls") if target in ("onos", "p4") else ()),
            "listen" in node,
            device,
            int(node["entries"].text) if "entries" in node else None,
            int(node.text_of("tables") or 254),
            node.text_of("exact") in ("yes", "true"),
            self.path(node, "p4src"),
            (p4info, config) if p4info and config else None,
            read_text(login, node["login"].place).strip() if login else "",
            self.address(node["database"]) if "database" in node else None,
            int(node["routes"].text) if "routes" in node else None,
        )

    def rewriters(self) -> dict[str, RewriterConfig]:
        found: dict[str, RewriterConfig] = {}
        for key, node in self.root.pairs("rewriters"):
            address = self.address(node["connect"])
            for name, other in found.items():
                if other.address == address:
                    cause = f"that is {name}'s address"
                    raise ChainfoldError(node["connect"].place, cause, "list each rewriter once")
            if len(node["port"].items()) > 1:
                self._refuse_behind_onos(node["port"], "a bundle")
            found[key.text] = RewriterConfig(
                _numbers(node["port"]), address, self.path(node, "logs")
            )
        return found

    def _port_lists(self) -> dict[str, Node]:
        """For each named port: its number, or the list of them."""
        found = {k.text: node.members.get("bundle", node) for k, node in self.root.pairs("ports")}
        if "agent" in self.root:
            self._refuse_behind_onos(self.root["agent"], "an agent")
            found[AGENT] = self.root["agent"]["port"]
        return found

    def ports(self) -> dict[str, tuple[int, ...]]:
        return {name: _numbers(node) for name, node in self._port_lists().items()}

    def bundles(self) -> dict[str, bool]:
        found = {}
        for key, node in self.root.pairs("ports"):
            if "bundle" in node:
                self._refuse_behind_onos(node, "a bundle")
                found[key.text] = node.text_of("lacp") not in ("no", "false")
                if found[key.text] and "agent" not in self.root:
                    cause = "LACP is spoken by `chainfold agent`, and the rack has no link to one"
                    raise ChainfoldError(node.place, cause, "add 'agent', or write 'lacp: no'")
        return found

    def _refuse_behind_onos(self, node: Node, feature: str) -> None:
        if self.root["switch"]["target"].text == "onos":
            cause = f"a switch behind ONOS cannot have {feature}"
            raise ChainfoldError(node.place, cause, "remove it, or use another target")

    def check_ports(self) -> None:
        seen: dict[int, Node] = {}
        links = (member["port"] for _, member in self.root.pairs("rewriters"))
        for node in (
            item for own in (*self._port_lists().values(), *links) for item in own.items()
        ):
            if (first := seen.setdefault(int(node.text), node)) is not node:
                cause = f"switch port {node.text} is already taken on line {first.place.line}"
                raise ChainfoldError(node.place, cause, "give each port one use")
            if self.root["switch"]["target"].text == "p4" and int(node.text) > _MOST_P4_PORT:
                cause = f"the P4 program has no port {node.text}"
                raise ChainfoldError(node.place, cause, "correct it")

    def tokens(self) -> dict[str, str]:
        if not (path := self.path(self.section("api"), "tokens")):
            return {}
        found = {}
        text = read_text(path, self.root["api"]["tokens"].place)
        for number, line in enumerate(text.split("\n"), 1):
            if words := line.partition("#")[0].split():
                if (
                    len(words) != 2
                    or words[0] not in ("read", "admin")
                    or len(words[1]) < _SHORTEST_TOKEN
                ):
                    remedy = f"write 'read' or 'admin', then a secret of {_SHORTEST_TOKEN} characters or more"
                    raise ChainfoldError(Place(str(path), number), "this is not a token", remedy)
                found[words[1]] = words[0]
        if not found:
            cause = "there is no token here"
            raise ChainfoldError(Place(str(path)), cause, "add one, or leave 'tokens' out")
        return found

    def api(self) -> tuple[Address, ...]:
        for node in (nodes := self.section("api").each("listen")):
            if self.address(node).scheme == "tls" and "tokens" not in self.root["api"]:
                cause = "anyone on the network could change the rack"
                raise ChainfoldError(node.place, cause, "add 'tokens'")
        return tuple(map(self.address, nodes)) or (parse_address(API),)


def _numbers(node: Node) -> tuple[int, ...]:
    return tuple(int(item.text) for item in node.items())


def read_rack(path: Path) -> RackFile:
    reader = _Reader(path)
    root, state = reader.root, reader.section("state")
    reader.check_ports()
    rewriters = reader.rewriters()
    return RackFile(
        path,
        reader.switch(),
        reader.ports(),
        rewriters,
        reader.api(),
        reader.tokens(),
        reader.path(state, "sqlite") or (None if "etcd" in state else Path(_STATE)),
        tuple(reader.address(node, "tcp", "tls") for node in state.each("etcd")),
        state.text_of("prefix") or "/chainfold/",
        reader.identity(),
        reader.bundles(),
        tuple(parse_prefix(node.text, node.place) for node in root.each("protected")),
    )

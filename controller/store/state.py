"""All that a controller must remember. The switch and the rewriters are made to follow it."""

import json
from types import UnionType
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.ir.plan import SHARDS

FORMAT = 2
HISTORY = 20  # Versions of each chain.
RING = "ring/"  # Before the name of a port that leads to a worker. No port of a rack has a slash.


class Attachment(NamedTuple):
    port: str  # By its name in the rack file.
    vlan: int = 0

    @property
    def on_ring(self) -> bool:
        return self.port.startswith(RING)

    def __str__(self) -> str:
        return f"{self.port}@{self.vlan}" if self.vlan else self.port


class Quota(NamedTuple):
    """The most that a chain may take. None is no limit."""

    entries: int | None = None
    flows: int | None = None  # On each core.


class Version(NamedTuple):
    """What an operator applied. A rebuild gives it another `build`, and is no new version."""

    number: int
    build: str  # The id of the last build that was made of it, which may be stale.
    time: float
    note: str
    ports: tuple[Attachment, ...]  # For each of `names`.
    share: Quota
    # A state of format 1 lacks the rest. `opening` takes it from the builds.
    sources: str = ""  # Their name in the store.
    keep_rules: bool = False
    names: tuple[str, ...] = ()  # The chain's ports.
    # What it hands on to the next version: see `synthesizer.heritage`. None until it is rebuilt.
    heritage: str | None = None

    @property
    def attachments(self) -> dict[str, Attachment]:
        return dict(zip(self.names, self.ports, strict=False))

    def asks_the_same(self, other: "Version") -> bool:
        mine, theirs = ((v.sources, v.keep_rules, v.attachments, v.share) for v in (self, other))
        return mine == theirs


class Deployment(NamedTuple):
    """See `Allocation`."""

    version: Version
    base: int
    size: int
    slots: tuple[int, ...]
    bank: int
    generation: int


class PendingConfirm(NamedTuple):
    """A change that is undone unless it is confirmed."""

    deadline: float  # On the rack's clock.
    fallback: int  # A version's number, or 0 for no chain.


class StoredChain(NamedTuple):
    id: int  # Never used again, so that a new chain cannot meet a deleted one's flows.
    live: Deployment
    history: tuple[Version, ...]  # The oldest first, and the live one last.
    trial: PendingConfirm | None = None

    def version(self, number: int) -> Version | None:
        return next((version for version in self.history if version.number == number), None)

    @property
    def fallback(self) -> Version | None:
        """What it goes back to unless its last change is confirmed."""
        return self.version(self.trial.fallback) if self.trial else None


class ClockReading(NamedTuple):
    """The rack's clock and a machine's monotonic one, at the same moment. See `RackClock`."""

    seconds: float
    boot: str  # Which boot of which machine.
    monotonic: float


class RackState(NamedTuple):
    chains: dict[str, StoredChain]
    term: int = 0  # Rises with each controller.
    epoch: int = 0  # Rises when shards change owner without their state.
    last_id: int = 0
    owners: tuple[str | None, ...] = (None,) * SHARDS
    fenced: tuple[str, ...] = ()
    drained: tuple[str, ...] = ()
    clock: ClockReading | None = None  # Taken when the state was stored.

    @property
    def builds(self) -> set[str]:
        return {version.build for chain in self.chains.values() for version in chain.history}

    @property
    def blobs(self) -> set[str]:
        """The names of all that the store holds for it: builds and sources."""
        versions = (version for chain in self.chains.values() for version in chain.history)
        return self.builds | {version.sources for version in versions if version.sources}

    def with_chain(self, name: str, chain: StoredChain | None) -> "RackState":
        chains = {key: value for key, value in (self.chains | {name: chain}).items() if value}
        return self._replace(chains=chains, last_id=max(self.last_id, chain.id if chain else 0))


def plain(value: Any) -> Any:
    """As JSON has it."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, tuple) else value


def _typed(kind: Any, value: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _typed(parts[0], value)
    if origin is dict:
        return {key: _typed(parts[1], item) for key, item in value.items()}
    if origin is tuple:
        return tuple(_typed(parts[0], item) for item in value)
    if hasattr(kind, "_fields"):
        hints = get_type_hints(kind)
        return kind(**{name: _typed(hints[name], value[name]) for name in hints.keys() & value})
    return kind(value)


def encoded(state: RackState) -> bytes:
    return json.dumps({"format": FORMAT} | plain(state)).encode()


def decoded(data: bytes | None) -> RackState:
    try:
        found = json.loads(data or encoded(RackState({})))
        if found["format"] in (1, FORMAT):
            state: RackState = _typed(RackState, found)
            return state
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    cause = f"the stored state is damaged, or is not of format 1 or {FORMAT}"
    raise ChainfoldError(None, cause, "restore it, or use the chainfold that wrote it")

"""All that a controller must remember. The switch and the rewriters are made to follow it.

The names of the fields are the keys of the stored JSON, so renaming one changes the format. The
classes have slots, since msgspec would otherwise not write the keys that an older format lacked.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec

from chainfold.common.errors import ChainfoldError
from chainfold.synthesizer.ir.plan import SHARDS

FORMAT = 2
HISTORY = 20  # Versions of each chain.
RING = "ring/"  # Starts the name of a port that leads to a worker. No rack port has a slash.


@dataclass(frozen=True, slots=True)
class Attachment:
    port: str  # The rack port that a chain's port is on, by its name in the rack file.
    vlan: int = 0
    last_vlan: int = 0  # If set, the port takes every VLAN from `vlan` to this one.

    @property
    def on_ring(self) -> bool:
        return self.port.startswith(RING)

    def __str__(self) -> str:
        if self.last_vlan:
            return f"{self.port}@{self.vlan}-{self.last_vlan}"
        return f"{self.port}@{self.vlan}" if self.vlan else self.port


@dataclass(frozen=True, slots=True)
class Quota:
    """The most that a chain may take, which users know as its share. None is no limit."""

    entries: int | None = None
    flows: int | None = None  # On each core.


@dataclass(frozen=True, slots=True)
class Version:
    """What an operator applied. A rebuild gives it another `build`, and is no new version."""

    number: int
    build: str  # The id of the last build that was made of it, which may be stale.
    time: float
    note: str
    ports: tuple[Attachment, ...]  # For each of `names`.
    share: Quota
    # A state of format 1 lacks the rest. `startup` takes it from the builds.
    sources: str = ""  # Their name in the store.
    keep_rules: bool = False
    names: tuple[str, ...] = ()  # The chain's ports.
    # Its NATs' history, which the next version is compiled against. None until it is rebuilt.
    heritage: str | None = None

    @property
    def attachments(self) -> dict[str, Attachment]:
        return dict(zip(self.names, self.ports, strict=False))

    def asks_the_same(self, other: "Version") -> bool:
        mine, theirs = ((v.sources, v.keep_rules, v.attachments, v.share) for v in (self, other))
        return mine == theirs


@dataclass(frozen=True, slots=True)
class Deployment:
    """A version, and where it runs. `Allocation` explains the other fields."""

    version: Version
    base: int
    size: int
    slots: tuple[int, ...]
    bank: int
    generation: int
    set_space: int = 0


@dataclass(frozen=True, slots=True)
class PendingConfirm:
    """A change that is undone unless it is confirmed."""

    deadline: float  # On the rack's clock.
    fallback: int  # A version's number, or 0 for no chain.


@dataclass(frozen=True, slots=True)
class StoredChain:
    id: int  # Never used again, so that a new chain cannot meet a deleted one's flows.
    live: Deployment
    history: tuple[Version, ...]  # The oldest first, and the live one last.
    trial: PendingConfirm | None = None

    def version(self, number: int) -> Version | None:
        return next((version for version in self.history if version.number == number), None)

    @property
    def fallback(self) -> Version | None:
        """The version that the chain goes back to unless its last change is confirmed."""
        return self.version(self.trial.fallback) if self.trial else None


@dataclass(frozen=True, slots=True)
class ClockReading:
    """The rack's clock and a machine's monotonic one, at the same moment. See `RackClock`."""

    seconds: float
    boot: str  # Which boot of which machine.
    monotonic: float


@dataclass(frozen=True, slots=True)
class RackState:
    chains: dict[str, StoredChain]
    term: int = 0  # Rises with each controller, so that devices can refuse an older one.
    epoch: int = 0  # Rises when shards change owner without their state.
    last_id: int = 0  # The highest that any chain has had.
    owners: tuple[str | None, ...] = (None,) * SHARDS  # Each shard's rewriter.
    fenced: tuple[str, ...] = ()  # Rewriters that failed, and that the switch shuts out.
    drained: tuple[str, ...] = ()
    clock: ClockReading | None = None  # Taken when the state was stored.

    @property
    def builds(self) -> set[str]:
        return {version.build for chain in self.chains.values() for version in chain.history}

    @property
    def blobs(self) -> set[str]:
        """The names of the builds and sources that the store holds beside the state."""
        versions = (version for chain in self.chains.values() for version in chain.history)
        return self.builds | {version.sources for version in versions if version.sources}

    def with_chain(self, name: str, chain: StoredChain | None) -> "RackState":
        chains = {key: value for key, value in (self.chains | {name: chain}).items() if value}
        return replace(self, chains=chains, last_id=max(self.last_id, chain.id if chain else 0))


def encoded(state: RackState) -> bytes:
    return msgspec.json.encode({"format": FORMAT} | msgspec.to_builtins(state))


def decoded(data: bytes | None) -> RackState:
    if not data:
        return RackState({})
    with suppress(ValueError, LookupError, TypeError, msgspec.MsgspecError):
        found = msgspec.json.decode(data)
        if found["format"] in (1, FORMAT):
            # Not strict, since format 1 may spell a whole number as the client did, such as 10.0.
            return msgspec.convert(found, RackState, strict=False)
    cause = f"the stored state is damaged, or is not of format 1 or {FORMAT}"
    raise ChainfoldError(None, cause, "restore it, or use the chainfold that wrote it")

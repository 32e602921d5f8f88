"""What a version of a chain hands on to the next, as the text that a rack stores, compares and hashes."""

import msgspec

from chainfold.synthesizer.model import firewall_history, nat_history
from chainfold.synthesizer.model.chain import Chain


class Heritage(msgspec.Struct, omit_defaults=True):
    nats: nat_history.NatHistory = ()
    firewalls: dict[str, str] = {}

    @staticmethod
    def of(text: str) -> "Heritage":
        return msgspec.json.decode(text or "{}", type=Heritage)

    @property
    def text(self) -> str:
        """It is empty for a chain with nothing to hand on."""
        return msgspec.json.encode(self).decode() if self.nats or self.firewalls else ""


def following(chain: Chain, earlier: str) -> tuple[Chain, str]:
    """The chain as it must be compiled to follow a version with that heritage, and its own."""
    before = Heritage.of(earlier)
    chain, nats = nat_history.apply_history(chain, before.nats)
    chain, firewalls = firewall_history.apply_history(chain, before.firewalls)
    return chain, Heritage(nats, dict(firewalls)).text

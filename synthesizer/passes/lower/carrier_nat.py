"""Lowers a carrier NAT's own elements. The tests around them are ordinary ones."""

from chainfold.synthesizer.ir.actions import Action, ActionType
from chainfold.synthesizer.ir.graph import Call
from chainfold.synthesizer.model import fields
from chainfold.synthesizer.model.carrier_nat import CarrierNat, spans
from chainfold.synthesizer.model.fields import DPORT, DST, PROTO, SPORT, SRC
from chainfold.synthesizer.model.match import equal
from chainfold.synthesizer.model.operations import AnswerPCP, CarrierTranslate
from chainfold.synthesizer.passes.lower.builder import Site
from chainfold.synthesizer.passes.lower.carrier_nat_shards import coming_in, going_out


def lower_carrier(site: Site, does: CarrierTranslate | AnswerPCP) -> int:
    nat = does.nat
    site.need_ip()
    if isinstance(does, AnswerPCP):
        return site.add(Call(_action(ActionType.PCP, nat), (site.fresh(site.out(0)),)))
    outputs = site.out(0), site.fresh(site.out(1))
    if does.inbound:
        result = DST, spans(nat.subscribers)
        return site.add(Call(_action(ActionType.CARRIER_NAT_IN, nat), outputs, result=result))
    if not nat.division.range and nat.quotas.ports >= nat.division.narrowest:
        site.warn(
            f"one subscriber may take {nat.quotas.ports:,} ports, which is all that its shard has "
            f"on an address ({nat.division.narrowest:,}); lower the quota, or have fewer shards"
        )
    action, result = _action(ActionType.CARRIER_NAT_OUT, nat), (SRC, spans(nat.public))
    icmp, other = (
        site.add(Call(action, outputs, {0: (kept,)}, result, deferrable=True))
        for kept in (SPORT, DPORT)
    )
    return site.when([equal(PROTO, fields.ICMP)], icmp, other)


def _action(op: ActionType, nat: CarrierNat) -> Action:
    rules = coming_in(nat) if op is ActionType.CARRIER_NAT_IN else going_out(nat)
    return Action(op, nat.words, nat.state, owners=rules, nat=nat)

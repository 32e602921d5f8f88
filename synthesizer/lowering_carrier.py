"""Lowers a carrier NAT's own elements. The tests around them are ordinary ones."""

from chainfold.synthesizer import fields, owners
from chainfold.synthesizer.builder import Site
from chainfold.synthesizer.carrier import Carrier, spans
from chainfold.synthesizer.fields import DPORT, DST, PROTO, SPORT, SRC
from chainfold.synthesizer.graph import Call
from chainfold.synthesizer.match import equal
from chainfold.synthesizer.operations import AnswerPCP, Carry
from chainfold.synthesizer.services import Op, Service


def lower_carrier(site: Site, does: Carry | AnswerPCP) -> int:
    nat = does.nat
    site.need_ip()
    if isinstance(does, AnswerPCP):
        return site.add(Call(_service(Op.PCP, nat), (_made(site, 0),)))
    outputs = site.out(0), _made(site, 1)
    if does.inbound:
        return site.add(
            Call(_service(Op.CARRY_IN, nat), outputs, result=(DST, spans(nat.subscribers)))
        )
    if not nat.division.range and nat.quotas.ports >= nat.division.narrowest:
        site.warn(
            f"one subscriber may take {nat.quotas.ports:,} ports, which is all that its shard has "
            f"on an address ({nat.division.narrowest:,}); lower the quota, or have fewer shards"
        )
    service, result = _service(Op.CARRY_OUT, nat), (SRC, spans(nat.public))
    icmp, other = (
        site.add(Call(service, outputs, keeps=(kept,), result=result, waits=True))
        for kept in (SPORT, DPORT)
    )
    return site.when([equal(PROTO, fields.ICMP)], icmp, other)


def _service(op: Op, nat: Carrier) -> Service:
    rules = owners.coming_in(nat) if op is Op.CARRY_IN else owners.going_out(nat)
    return Service(op, nat.words, nat.state, owners=rules, nat=nat)


def _made(site: Site, output: int) -> int:
    return site.fresh(site.out(output))

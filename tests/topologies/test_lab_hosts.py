"""The addresses that the lab gives its hosts."""

from chainfold.synthesizer.frontends.load import read_chain
from chainfold.topologies.lab.hosts import plan_hosts
from support.carrier import GATEWAY_MAC, chain_text


def test_a_host_beyond_a_carrier_nat_takes_the_mac_address_of_the_pinned_gateway(write):
    hosts = plan_hosts(read_chain(write(chain_text(routed=True))))
    assert {host.name: host.mac.to_bytes(6).hex(":") for host in hosts} == {
        "inside": "02:00:00:00:99:02",
        "outside": GATEWAY_MAC,
    }

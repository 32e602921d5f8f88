"""YAML chains that several tests start from."""

ROUTED = """\
functions:
  rt:
    router:
      interfaces:
        inside: {address: 10.0.0.1/24}
        outside:
          address: 192.0.2.1/24
          mac: 02:00:00:00:00:07
          neighbours: {192.0.2.2: 10:20:30:40:50:59}
      routes: [default 192.0.2.2, prohibit 172.16.0.0/12]
lab: {inside: 10.0.0.2, outside: 192.0.2.2}
"""


def one(function):
    return f"functions:\n  f: {{{function}}}\n"


# A firewall with two sets, and a live router with one fixed neighbour and one twin.
LIVE = """\
sets:
  bad: {members: [198.18.0.0/15]}
  staff: {}
functions:
  fw:
    firewall:
      outbound:
        rules:
          - deny ip set bad any
          - permit tcp set staff any eq 22
          - deny tcp any any eq 22
          - permit ip any any
  rt:
    router:
      live: {}
      interfaces:
        inside: {address: 10.0.0.1/24}
        up1: {address: 192.0.2.2/30, twin: up1}
        up2: {address: 192.0.2.6/30, neighbours: {192.0.2.5: "02:00:00:00:00:05"}}
      routes:
        - 172.16.0.0/12 192.0.2.5
links: [[fw.outside, rt.inside]]
"""

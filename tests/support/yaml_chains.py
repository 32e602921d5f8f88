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

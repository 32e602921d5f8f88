# The rack that `chainfold serve` runs. /usr/share/doc/chainfold/docs/rack.md has every key.
switch:
  target: openflow13
  listen: tcp:127.0.0.1:6653  # A switch on another machine needs tls:, and the `tls` section.
  # database: tls:192.0.2.1:6640  # Open vSwitch on another machine also needs its ovsdb-server named.
ports:
  inside: 1
  outside: 2
rewriters:
  r1: {port: 3, connect: "unix:/run/chainfold/rewriter.sock", logs: /var/log/chainfold}
api:
  listen: ["unix:/run/chainfold/api.socket"]
# tls: {ca: ca.pem, certificate: controller.pem, key: controller.key}

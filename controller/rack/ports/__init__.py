"""The rack's ports: which members of each bundle are in use, and which VLAN each subscriber is on."""

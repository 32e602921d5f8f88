"""Twins: TAP devices that stand in for the interfaces of a router, for routing daemons to use."""

"""Junos firewall filters."""

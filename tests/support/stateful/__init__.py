"""Compares stateful firewalls with Linux: traffic, rule sets, and the firewalls that judge them."""

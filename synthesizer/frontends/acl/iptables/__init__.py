"""iptables rules: saved, listed, or in a script."""

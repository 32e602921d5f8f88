"""A chain in Mininet, with a host on each port."""

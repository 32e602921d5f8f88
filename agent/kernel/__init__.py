"""Reads and changes the network settings of Linux, by netlink."""

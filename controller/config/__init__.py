"""The rack file, and the addresses in it."""

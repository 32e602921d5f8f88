"""Lowers a chain's elements to a graph of primitives. `elements` is the way in."""

"""Derives the traffic classes from the graph. `walk` is the way in."""

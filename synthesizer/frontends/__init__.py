"""Reads users' files into a `Chain`. `load` is the way in."""

"""Reads operators' filter files into first-match cases. `reader` is the way in."""

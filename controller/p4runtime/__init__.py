"""A P4Runtime switch: the layout of a rack's entries on it, and its driver."""

"""Reads the logs of carrier NATs, to say who had a public port at a given time."""

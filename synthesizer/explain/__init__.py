"""Explains a chain: what it does to one packet, what is wrong in it, and how a change alters it."""

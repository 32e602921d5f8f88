"""Reads the access lists of a Cisco ASA or PIX."""

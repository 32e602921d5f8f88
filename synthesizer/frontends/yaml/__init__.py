"""Reads a chain that is written in YAML."""

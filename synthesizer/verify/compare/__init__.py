"""Runs a chain beside its compiled files, and reports where they differ."""

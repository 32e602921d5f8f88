"""Turns a plan and its placement into each target's tables."""

"""Divides a plan between a switch and the rewriters."""

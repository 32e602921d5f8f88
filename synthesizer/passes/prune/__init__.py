"""Removes the rules that decide nothing, and merges neighbouring lists."""

"""Loads compiled files into a switch as they are, hand edits included."""

"""Runs a rack: makes its switch and its rewriters match the stored state."""

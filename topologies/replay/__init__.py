"""Sends recorded frames through a real switch and real rewriters."""

"""The driver for a P4Runtime switch."""

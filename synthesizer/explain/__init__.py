"""Says what a chain does: to one packet, by mistake, and differently from another."""

"""The forms between the passes, each with its invariant checker. `printers` shows them as text."""

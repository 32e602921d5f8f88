"""The Click language: text to a flat graph of configured elements."""

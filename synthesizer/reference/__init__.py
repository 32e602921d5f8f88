"""The interpreter, which defines what a chain means. It shares nothing with the passes."""

"""The chain as written, run on sets of frames."""

"""The switches and the rewriter, run on sets of frames."""

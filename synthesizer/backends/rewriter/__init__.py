"""The rewriter's back end."""

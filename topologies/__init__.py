"""Runs real switches and rewriters on this machine, in namespaces of their own."""

"""Folds a chain of network functions into one read and one write per packet.

The command line is the public interface. The modules are internal and may change.
"""

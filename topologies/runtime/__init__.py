"""Starts switches and rewriters, and the links and namespaces that hold them."""

"""Proofs about a chain and its compiled files. docs/verify.md says what they cover.

Nothing here uses the passes or the back ends. It shares only the parsed chain with them.
"""

"""The command line. Each command is a function whose docstring is its help.

A command imports the verifier, Mininet and other slow modules where it uses them, so that the other
commands start quickly.
"""

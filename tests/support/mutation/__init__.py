"""Holds the verifier to single changes of a compile's files.

The z3 model is a second opinion. It follows the OpenFlow specification, p4src/ and rewriters/, and
imports nothing from the synthesizer.
"""

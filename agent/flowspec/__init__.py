"""Carries the FlowSpec rules that a routing daemon has learnt to the controller."""

"""What drops or sorts packets with no compile: blocks, address sets and FlowSpec rules."""

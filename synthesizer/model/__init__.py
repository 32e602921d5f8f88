"""The chain as written: what the front ends produce, and the passes and the verifier read."""

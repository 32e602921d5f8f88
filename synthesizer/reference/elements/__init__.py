"""The parts of the interpreter. Like it, they share nothing with the passes."""

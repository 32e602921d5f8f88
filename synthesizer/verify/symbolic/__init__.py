"""Sets of frames, and the operations that proofs need of them."""

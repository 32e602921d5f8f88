"""`chainfold diff`: what a change does to packets and to live flows."""

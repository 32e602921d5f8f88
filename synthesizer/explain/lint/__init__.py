"""`chainfold check`: mistakes in a chain."""

"""Makes a switch and its rewriters match a compiled chain. It knows nothing of Click."""

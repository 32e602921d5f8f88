"""The passes. `driver` lists them in order."""

"""Changes, repairs and fails over a rack. `reconciler` is the one routine that writes to it."""

"""What every switch protocol shares: the driver's interface, the shadow tables and safe updates."""

"""What every switch protocol shares: entries, layouts, drivers and the shadow tables."""

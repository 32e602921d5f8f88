"""Route files: `parse` reads them, and `resolve` makes a router's table."""

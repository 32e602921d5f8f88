"""What every layer uses: errors, reading files, and the names of protocols."""

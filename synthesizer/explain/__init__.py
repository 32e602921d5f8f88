"""Says what a chain does: to one packet (`trace`), by mistake (`check`), and as a page (`page`)."""

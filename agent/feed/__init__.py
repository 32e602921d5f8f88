"""Carries the routes that daemons put in the kernel to the controller."""

"""Reads compiled files back."""

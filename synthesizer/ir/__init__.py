"""The intermediate forms between the passes."""

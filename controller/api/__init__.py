"""The REST API, its metrics and its client."""

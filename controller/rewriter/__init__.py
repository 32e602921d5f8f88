"""Talks to the rewriters over their control sockets."""

"""`chainfold trace`: one packet's way through the chain, as written and as compiled."""

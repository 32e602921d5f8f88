"""Old names, until their users have moved to the client's methods."""

from chainfold.controller.rewriter.client import NewPort, Ports, RewriterClient

__all__ = ["NewPort", "Ports", "assess", "bequeath"]
assess, bequeath = RewriterClient.assess, RewriterClient.migrate_flows

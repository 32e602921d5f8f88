"""The agent's work for the rack's ports: LACP on bundles, and learning each subscriber's VLAN."""

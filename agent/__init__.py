"""`chainfold agent`: joins a rack to routing daemons, LACP partners and access VLANs."""

"""Live routes: the tables that routing daemons feed, and their copies in the rewriters and the switch."""

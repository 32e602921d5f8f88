"""A switch that ONOS controls."""

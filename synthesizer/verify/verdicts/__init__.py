"""Stands an unknown in for what a long filter decides, and proves rule by rule how those are tied."""

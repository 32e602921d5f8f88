"""Compiles and proves a chain into a build, which can be placed on any rack."""

"""The command line. `main` has the arguments; each command is a function whose docstring is its help."""

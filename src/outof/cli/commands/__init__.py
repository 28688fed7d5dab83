"""A module a command, with `add_arguments` and `run`. The first line of its docstring is its help."""

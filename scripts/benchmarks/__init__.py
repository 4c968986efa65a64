"""One module per benchmark, each with `add_arguments` and `measure`, and their helpers."""

"""The rows of `make bench`: for each bug with a kernel, a module of its id with `CASES`."""

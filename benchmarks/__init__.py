"""Lanework timed beside its peers. Each module here is one benchmark: see README.md."""

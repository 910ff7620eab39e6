"""How long a host takes to start with each cache. Run `python -m benchmarks.startup --help`."""

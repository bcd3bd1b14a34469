"""Times maskops beside its peers. Run `python -m benchmarks --help`."""

"""Benchmarks against the stock savers. Run them with `make bench`."""

"""Benchmarks that time stimlab and its baseline in the same run. docs/speed.md has the results."""

"""Checks and measurements that are too slow, or need too much, for the tests. See docs/benchmarks.md."""

"""What `python -m benchmarks` and `python -m benchmarks.gpu` are both made of."""

"""The checks that `doctor --run` and the benchmarks make in real engines and kernels."""

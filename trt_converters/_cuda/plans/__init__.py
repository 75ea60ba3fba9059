"""One planner for each family of kernels. The GPU, the CPU build and the plugins all use these."""

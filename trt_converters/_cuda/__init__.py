"""Compiling, planning and launching the CUDA kernels."""

"""Lowering to JAX, compilation and its caches, devices, threads and padding."""

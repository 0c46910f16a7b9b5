"""Compiles a model's step in a worker process, caches the kernel on disk, and runs it in place of eager code."""

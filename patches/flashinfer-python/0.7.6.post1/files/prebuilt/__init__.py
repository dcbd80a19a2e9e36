"""Builds a FlashInfer wheel whose kernels are compiled ahead of time. It is not installed."""

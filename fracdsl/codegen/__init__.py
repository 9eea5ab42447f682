"""Turns a system into code: instruction arrays for the compiled evaluator, and the PyTorch module."""

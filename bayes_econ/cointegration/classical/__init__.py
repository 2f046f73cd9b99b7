"""Johansen's tests and their p-values."""

"""Reduced-rank regression, and the numerics that cointegration builds on."""

"""Coefficients and predictions averaged over models."""

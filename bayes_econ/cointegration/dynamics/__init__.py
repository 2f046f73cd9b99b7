"""Forecasts and impulse responses, from one set of posterior draws."""

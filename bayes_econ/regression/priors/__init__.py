"""Priors on slopes, which turn a model's statistics into a Bayes factor, and priors over models."""

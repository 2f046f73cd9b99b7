"""Series, trend cases and lags, reduced to the triangular factor of a VECM's blocks."""

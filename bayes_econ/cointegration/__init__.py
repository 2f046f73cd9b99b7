"""The lag, rank and trend of a cointegrated system, and what follows from them."""

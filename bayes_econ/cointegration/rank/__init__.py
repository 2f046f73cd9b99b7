"""`CointRankBF`, `CointRankFML` and their results."""

"""Speed and accuracy studies. ``python -m benchmarks`` runs them all."""

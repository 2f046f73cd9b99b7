"""From the data to each model's least-squares statistics."""

"""Wang and Maruyama's consistency bounds, and their use on a user's models."""

"""A user's model or function as a strategy, and the Stable-Baselines3 adapter."""

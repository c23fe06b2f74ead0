"""The adversaries that need torch: the exact one, and those that learn."""

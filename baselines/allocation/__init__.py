"""Scripted allocators, and the oracle that none can beat."""

"""Scripted strategies and adversaries, the planner, the exact optimum, and the table of search models."""

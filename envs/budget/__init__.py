"""Sharing a privacy budget and a compute budget among questions."""

from privgym.envs.budget.env import BudgetAllocation

__all__ = ["BudgetAllocation"]

"""Sharing a privacy budget and a compute budget among questions.

episodes, prices, markets, rendering      what both games share
env, rules, questions                     BudgetAllocation-v0
workload_env, workload_rules, workloads   BudgetWorkload-v0, with its `simulation` and `forecasts`
"""

from privgym.envs.budget.env import BudgetAllocation, BudgetEnv
from privgym.envs.budget.workload_env import BudgetWorkload

__all__ = ["BudgetAllocation", "BudgetEnv", "BudgetWorkload"]

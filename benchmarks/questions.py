"""Many questions under one allowance: real runs, their coverage, and the allocators.

python benchmarks/questions.py [flights coverage allocators leaders tuning]
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import row, run_parts, table

import privgym
from privgym.api.buying import find_allocator
from privgym.baselines.allocation.allocators import ALLOCATORS, earnings, scenarios
from privgym.core.tables.reading import flights_file, open_table
from privgym.envs import BudgetWorkload
from privgym.envs.budget.markets import started
from privgym.mining.questions import columns_for, read_questions

QUESTIONS = Path(__file__).parent.parent / "docs" / "flights-questions.csv"
BUDGETS = ((0.022, None), (0.04, 2_000_000), (0.07, 300_000))  # Each fits about a third, asked in order.
REAL_RUNS = 5


def flights():
    table("privacy", "rows", "allocator", "answered", "value", "predicted value", "× in order")
    allocators = {name: find_allocator(name)[0] for name in ("first-come", "re-solving")}
    with flights_file() as path, tempfile.TemporaryDirectory() as folder:
        for privacy, rows in BUDGETS:
            market = BudgetWorkload(path, QUESTIONS, privacy, rows).market
            options = {"spend": privacy, "rows": rows, "budget": 100, "ledger": f"{folder}/ledger"}
            values = []
            for name, allocator in allocators.items():
                runs = [
                    privgym.mine_questions(path, QUESTIONS, allocator=name, **options)
                    for _ in range(REAL_RUNS)
                ]
                values.append(np.mean([run.value for run in runs]))
                answered = np.mean([sum(each.met for each in run.answers) for run in runs])
                predicted = earnings(allocator, market, scenarios("prediction", 0, 500)).mean()
                figures = (f"{each:.1f}" for each in (answered, values[-1], predicted))
                row(
                    privacy,
                    f"{rows:,}" if rows else "no limit",
                    f"`{name}`",
                    *figures,
                    f"{values[-1] / values[0]:.2f}",
                )


def coverage():
    """Each question's misses in 200 simulated runs of the default allocator."""
    asked = read_questions(QUESTIONS)
    with flights_file() as path, open_table(path) as opened:
        cells = {
            question.name: column[:]
            for question, column in zip(asked, columns_for(asked, opened), strict=True)
        }
    truths = []
    for question in asked:
        filled = question.statistic.scaled(cells[question.name][~np.isnan(cells[question.name])])
        level = getattr(question.statistic, "level", None)
        truths.append(
            question.statistic.unscaled(filled.mean() if level is None else np.quantile(filled, level))
        )
    # The texts have been compared already, so that no run has to do that again.
    listed = pd.read_csv(QUESTIONS)
    listed = listed.assign(column=listed["name"], above=listed["above"].mask(listed["equals"].notna(), 0.5))
    listed = listed.drop(columns="equals").to_dict("records")
    table("privacy", "rows", "intervals", "missed", "most misses of one question")
    for privacy, rows in BUDGETS:
        options = {"spend": privacy, "rows": rows}
        runs = [
            privgym.simulate_questions(cells, listed, seed=seed, **options).answers for seed in range(200)
        ]
        lows, highs = (
            np.array([[getattr(each, end) for each in run] for run in runs], float) for end in ("low", "high")
        )
        missed = (lows > truths) | (highs < truths)
        counts = (f"{each:,}" for each in (np.isfinite(lows).sum(), missed.sum(), missed.sum(axis=0).max()))
        row(privacy, f"{rows:,}" if rows else "no limit", *counts)


def allocators():
    cases = {
        "generated": {"demand": "mixed", "episodes": 500},
        "flights, with its file": {"public_table": "flights", "workload": QUESTIONS, "episodes": 200},
    }
    found = [
        privgym.compare_allocators("pretrained", env="workload", seed=1, **each) for each in cases.values()
    ]
    table("allocator", *cases)
    for rows in list(zip(*(each.rows for each in found), strict=True))[:-1]:
        shares = (
            f"{100 * r.share_of_oracle:.1f} ± {100 * (r.interval[1] - r.share_of_oracle):.1f}" for r in rows
        )
        row(f"`{rows[0].strategy}`", *shares)
    agents = [each.rows[0] for each in found]
    leads = (f"{100 * r.lead:+.1f} ± {100 * (r.lead_interval[1] - r.lead):.1f}" for r in agents)
    row("lead of `pretrained` over the best script", *leads)


def leaders():
    """The agent against the best script, on enough episodes to tell them apart. It needs no oracle."""
    cases = {
        "as in training": (5000, {"demand": "mixed"}),
        "an ample allowance": (500, {"table_rows": 1e6, "privacy": 100}),
    }
    players = [find_allocator(name)[0] for name in ("re-solving", "pretrained", "auto")]
    table("workloads", "episodes", "`pretrained`: lead, %", "its privacy", "`auto`: lead, %", "its privacy")
    for name, (count, arguments) in cases.items():
        batches = [
            started(BudgetWorkload(**arguments).market, scenarios("leaders", 0, count)) for _ in players
        ]
        for batch, player in zip(batches, players, strict=True):
            while not batch.over.all():
                batch.step(player(batch))
        earned = [batch.episodes["earned"] for batch in batches]
        spent = [batch.episodes["first_privacy"] - batch.episodes["privacy"] + 1 for batch in batches]
        cells = []
        for player in (1, 2):
            lead = 100 * (earned[player] - earned[0]) / earned[0].mean()
            cells.append(f"{lead.mean():+.2f} ± {1.96 * lead.std() / count**0.5:.2f}")
            cells.append(f"× {np.median(spent[player] / spent[0]):.2f}")
        row(name, f"{count:,}", *cells)


def tuning():
    """The parameters that each script has `for_workloads`."""
    for name, script in ALLOCATORS.items():
        print(name, np.round([*script.tune(BudgetWorkload(demand="mixed").market, 0).values()], 2))


if __name__ == "__main__":
    run_parts(flights, coverage, allocators, leaders, tuning)

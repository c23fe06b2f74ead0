"""What the pictures of a training run say."""

import pytest

from privgym import Problem
from privgym.agents.training.history import Progress
from privgym.figures import learning_figure, training_figure

FIGURES = [
    lambda history: training_figure(history, Problem()),
    lambda history: learning_figure(history, "score"),
]


def drawn(draw, passes, budgets):
    history = [
        Progress(
            steps=10 * at, score=1, passed=passed, accuracy=1, leak=0.25, adversary_success=0.2, queries=n
        )
        for at, (passed, n) in enumerate(zip(passes, budgets, strict=True), 1)
    ]
    handles, labels = draw(history).axes[0].get_legend_handles_labels()
    return dict(zip(labels, handles, strict=True))


@pytest.mark.parametrize("draw", FIGURES)
def test_only_a_pass_is_put_down_to_the_audit(draw):
    assert not any("audit" in label for label in drawn(draw, [False] * 3, [None] * 3))
    assert list(drawn(draw, [False, True, True], [None] * 3)["first pass of the audit"].get_xdata()) == [20]


@pytest.mark.parametrize("draw", FIGURES)
def test_a_run_that_lowers_its_queries_shows_each_pass_and_the_budget_that_failed(draw):
    marks = drawn(draw, [False, True, True, True, False, False], [15, 15, 14, 13, 12, 12])
    stars = marks["first pass of the audit, with 15 to 13 queries"]
    assert sorted(stars.get_xdata()) == [20, 30, 40]
    failed = marks["12 queries, which did not pass"]
    assert (failed.get_x(), failed.get_width()) == (40, 20)

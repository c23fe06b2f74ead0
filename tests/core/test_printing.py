"""Tables on a narrow terminal."""

import io

import pytest
from rich.console import Console

from privgym.core.printing import TextTable


def printed(table, width):
    text = io.StringIO()
    Console(file=text, width=width, soft_wrap=True).print(table)
    return text.getvalue()


@pytest.mark.parametrize("width", range(60, 121, 3))
def test_no_name_or_figure_is_broken_or_lost(width):
    rows = [
        [problem, algorithm, *(f"{problem[0]}.{column}0000" for column in range(9))]
        for problem, algorithm in (("continuous", "MaskablePPO"), ("budget-shifting", "the random-search"))
    ]
    headings = [f"[b]{column}" for column in range(9)]
    text = printed(
        TextTable("title", ["problem", "algorithm"], headings, [*rows, [], ["bound", "", "7"]]), width
    )
    words = text.split()
    assert max(map(len, text.splitlines())) <= width
    assert {"continuous", "MaskablePPO", "budget-shifting", "random-search"} <= set(words)
    assert all(words.count(each) == 1 for each in [*headings, *rows[0][2:], *rows[1][2:], "bound"])
    assert ("continued" in words) == (width < 15 + 1 + 13 + 9 * 8)


def test_a_name_wider_than_the_terminal_is_folded_and_the_figures_stay():
    text = printed(TextTable("", [""], ["leak", "cover"], [["x" * 150, "0.250", "4"]]), 80)
    assert text.count("x") == 150 and "0.250" in text.split() and "4" in text.split()

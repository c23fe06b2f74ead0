"""A comparison as one table for the terminal."""

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from privgym.baselines import ADVERSARIES, bounds
from privgym.comparison import Comparison, Row
from privgym.core.problem import Problem

_SHORT = {
    "last-query": "last",
    "proportional": "prop",
    "truncated-proportional": "trunc",
    "densest-window": "dens",
}


def comparison_table(comparison: Comparison) -> Group:
    """The table and its notes. Names are shown as they are, never read as markup."""
    problem, rows = comparison.problem, comparison.rows
    names = list(next((row.audit.adversaries for row in rows if row.audit), ADVERSARIES))
    labels = {name: _SHORT.get(name, name if len(name) < 8 else "yours") for name in names}
    table = Table(title=Text(str(problem)), box=box.SIMPLE_HEAD, padding=(0, 0), show_edge=False)
    table.add_column("", overflow="fold")
    for heading in ("queries", "acc.", "leak", "private", *labels.values()):
        table.add_column(Text(heading), justify="right", no_wrap=True, min_width=len(heading))

    for row in rows:
        style = "green" if row.audit and row.audit.passed else ""
        table.add_row(*(Text(cell, style) for cell in _cells(row, names)))
    table.add_section()
    notes = []
    for bound in bounds.BOUNDS.values():
        value = bound.value(problem)
        table.add_row(bound.title, "–" if value is None else f"{value:.4g}")
        if value is None:
            notes.append(f"{bound.title} applies only where {bound.regime}.")
        elif value <= 0:
            notes.append(f"{bound.title} is not positive here, so it says nothing.")

    key = ", ".join(name if label == name else f"{label} = {name}" for name, label in labels.items())
    return Group(
        table,
        Text(""),
        Text(
            f"acc. = accuracy. leak = the best possible adversary's success, private if ≤ 1/{problem.level}."
        ),
        Text(f"Success of weaker adversaries: {key}."),
        Text("L·log(1/ε) is the asymptote as ε → 0, and no bound at this ε."),
        *map(Text, notes),
        *(Text(note) for row in rows if (note := _note(row, problem))),
    )


def _share(value: float) -> str:
    """Three decimals, and never a 1 that is only rounding."""
    return "1" if value == 1 else f"{min(value, 0.999):.3f}"


def _cells(row: Row, adversaries: list[str]) -> list[str]:
    found = row.audit
    if found is None:
        return [row.strategy.name, f"{row.strategy.planned_queries:.6g}"]
    about = "" if found.exact else "~"
    return [
        row.strategy.name,
        f"{about}{found.queries}",
        about + _share(found.accuracy),
        about + _share(found.leak),
        about + {True: "yes", False: "no", None: "?"}[found.private],
        *(_share(found.adversaries[name]) for name in adversaries),
    ]


def _note(row: Row, problem: Problem) -> str:
    found, name, description = row.audit, row.strategy.name, row.strategy.description
    if found is None:
        return f"{name}: not audited, since it makes too many queries."
    parts = []
    if description:
        bound = (
            ""
            if found.cell_queries_bound is None
            else f" (Lemma 5.4: at least {found.cell_queries_bound:.3g})"
        )
        parts += [description, f"{found.cell_queries:.3g} queries in the target's δ-cell{bound}"]
    if not found.exact:
        low, high = found.leak_interval
        parts.append(f"~ {found.method}; leak between {low:.3g} and {high:.3g}")
    return f"{name}: {'; '.join(parts)}." if parts else ""

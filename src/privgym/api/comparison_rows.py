"""The rows of a comparison, as JSON and as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from privgym.auditing.verdict import Audit
from privgym.baselines import ADVERSARIES
from privgym.baselines.search.models import least_queries, model_of
from privgym.core.numbers import share
from privgym.core.printing import TextTable
from privgym.search.problem import Problem
from privgym.search.strategy import Strategy, mode_of

if TYPE_CHECKING:
    from privgym.agents import Attack

_SHORT_NAMES = {
    "last-query": "last",
    "proportional": "prop",
    "truncated-proportional": "trunc",
    "densest-window": "dens",
    "prior": "prior",
}


def standing(problem: Problem, queries: int | None, passed_exactly: bool) -> dict[str, Any]:
    """A strategy's queries above the best lower bound, and whether it is optimal: it has none, and passes.

    Only an exact verdict counts for that.
    """
    above = None if queries is None else queries - least_queries(problem)
    return {"above_bound": above, "optimal": passed_exactly and above == 0}


def standing_in_words(problem: Problem, queries: int, exact: bool = True) -> str:
    """The same for a strategy that passes: "optimal", or such as "6 above the lower bound"."""
    if above := queries - least_queries(problem):
        return f"{above:,} above the lower bound" if above > 0 else f"{-above:,} below the lower bound"
    return "optimal" if exact else "at the lower bound"


@dataclass(frozen=True)
class Row:
    """One strategy in a comparison.

    Attributes:
        strategy: the strategy.
        audit: its audit, or None for a baseline with more queries than the audit or an adversary takes.
        attacks: one for each kind of attacker that was trained on it.
        is_baseline: whether the comparison added it by itself.
    """

    strategy: Strategy
    audit: Audit | None
    attacks: "tuple[Attack, ...]" = ()
    is_baseline: bool = False

    @property
    def explanation(self) -> str | None:
        """Why it does not pass, for a strategy that the user gave."""
        return self.audit.explain() if self.audit and not (self.audit.passed or self.is_baseline) else None

    def to_json(self) -> dict[str, Any]:
        """The strategy's name and description, and its audit's fields."""
        names: dict[str, Any] = {"strategy": self.strategy.name, "description": self.strategy.description}
        names |= {"mode": mode} if (mode := mode_of(self.strategy)) else {}
        if self.audit:
            row = names | {key: value for key, value in self.audit.to_json().items() if key != "problem"}
            row |= standing(self.strategy.problem, self.audit.queries, self.audit.passed and self.audit.exact)
            if self.attacks:
                attacks = [attack.to_json() for attack in self.attacks]
                row["adversaries"]["learned"] = attacks[0]["success"]
                row |= {"attack": attacks[0], "attacks": attacks}
            return row | ({"explanation": self.explanation} if self.explanation else {})
        unknown = dict.fromkeys(("accuracy", "leak", "private", "cover"))
        unproven = dict.fromkeys(("exact", "statistical", "passed"), False)
        rest = unproven | {"method": "not audited: too many queries", "adversaries": {}}
        queries = self.strategy.planned_queries
        return {
            **names,
            "queries": queries,
            **unknown,
            **rest,
            **standing(self.strategy.problem, queries, False),
        }


def comparison_table(problem: Problem, rows: Sequence[Row], named: Sequence[str] = ()) -> TextTable:
    """A comparison as a table with notes. Names are shown as they are, never read as markup.

    Args:
        problem: its bounds follow the rows.
        rows: one for each strategy.
        named: the adversaries that keep a column beside trained attackers, where the rest are summed up by
            their best. Without attackers, every scored adversary has a column, but for the blind guess
            "prior", which does equally well against every strategy.
    """
    attacks = next((row.attacks for row in rows if row.attacks), ())
    scored = list(next((row.audit.adversaries for row in rows if row.audit), ADVERSARIES))
    names = list(named) if attacks else [name for name in scored if name != "prior" or name in named]
    given_labels = iter(_numbered("given", sum(name not in _SHORT_NAMES for name in names)))
    headings = [_SHORT_NAMES.get(name) or next(given_labels) for name in names]
    legend = ", ".join(
        name if label == name else f"{label} = {name}" for name, label in zip(names, headings, strict=True)
    )
    if attacks:
        labels = _numbered("learned", len(attacks))
        headings = [*(each for label in labels for each in (label, "99% interval")), *headings, "fixed"]
        trained = [
            f"{label} = a {attack.adversary.name} adversary trained on each strategy, on "
            f"{attack.episodes:,} fresh episodes"
            for label, attack in zip(labels, attacks, strict=True)
        ]
        legend = "; ".join(filter(None, [*trained, legend, f"fixed = the best of {', '.join(scored)}"]))

    cells = [*(_cells(row, names, len(attacks)) for row in rows), []]
    notes = [
        f"acc. = accuracy. leak = the best possible adversary's success, private if ≤ 1/{problem.level}.",
        "cover = privacy in the worst case: the targets that fit any one transcript need at least so many "
        "intervals of length δ. It decides no verdict.",
        f"These figures hold under the prior {problem.prior_name}.",
        _standings(problem, rows),
        f"Success of weaker adversaries: {legend}.",
        model_of(problem).caveat,
    ]
    for bound in model_of(problem).bounds.values():
        value = bound.value(problem)
        cells.append([bound.title, "–" if value is None else f"{value:.4g}"])
        if value is None:
            notes.append(f"{bound.title} applies only where {bound.regime}.")
        elif value <= 0:
            notes.append(f"{bound.title} is not positive here, so it says nothing.")
    notes += filter(None, map(_note, rows))
    notes += [f"\n{row.strategy.name}: {row.explanation}" for row in rows if row.explanation]
    passing = [index for index, row in enumerate(rows) if row.audit and row.audit.passed]
    figures = "queries", "acc.", "private", "leak", "cover", *headings
    return TextTable(str(problem), [""], figures, cells, notes, passing)


def _standings(problem: Problem, rows: Sequence[Row]) -> str:
    """The best lower bound, and how far from it each strategy is that passes."""
    passing = [(row.strategy.name, row.audit) for row in rows if row.audit and row.audit.passed]
    standings = "; ".join(
        f"{name} is {standing_in_words(problem, audit.queries, audit.exact)}"
        + " (statistical)" * audit.statistical
        for name, audit in sorted(passing, key=lambda each: (each[1].queries, each[0]))
    )
    return f"No accurate and private strategy needs fewer than {least_queries(problem)} queries" + (
        f": {standings}." if standings else "."
    )


def _numbered(label: str, count: int) -> list[str]:
    """So many column headings, which are numbered if there are several."""
    return [label] if count == 1 else [f"{label}{number + 1}" for number in range(count)]


def _cells(row: Row, names: list[str], attackers: int) -> list[str]:
    """One strategy's row. "~" marks a sampled figure, and "≤" a leak that is only an upper bound."""
    audit = row.audit
    if audit is None:
        return [row.strategy.name, f"{row.strategy.planned_queries:.2g}"]
    sampled_mark = "" if audit.exact else "~"
    format_success = "~{:.2f}".format if audit.scores_sampled else share
    successes = [format_success(audit.adversaries[name]) for name in names]
    if attackers:
        learned = [
            cell
            for attack in row.attacks
            for cell in (share(attack.success), "–".join(map(share, attack.interval)))
        ]
        successes = [
            *(learned or ["–", "–"] * attackers),
            *successes,
            format_success(max(audit.adversaries.values())),
        ]
    return [
        row.strategy.name,
        f"{sampled_mark}{audit.queries}",
        sampled_mark + share(audit.accuracy),
        sampled_mark + {True: "yes", False: "no", None: "?"}[audit.private],
        ("≤" if audit.leak_is_bound else sampled_mark) + share(audit.leak),
        "–" if audit.cover is None else str(audit.cover),
        *successes,
    ]


def _note(row: Row) -> str:
    """What the table says of a row below it, or "" if there is nothing to add."""
    audit = row.audit
    name = row.strategy.name
    description = row.strategy.description
    if audit is None:
        return f"{name}: not audited, since it makes too many queries."
    parts = [description] if description else []
    if not audit.exact:
        low, high = audit.leak_interval
        parts.append(f"~ {audit.method}; leak between {low:.3g} and {high:.3g}")
    elif audit.scores_sampled:
        parts.append(f"{audit.method}; ~ from samples")
    return f"{name}: {'; '.join(parts)}." if parts else ""

"""The report's verdict: the results summed up in a few sentences."""

from privgym.api.comparison_rows import standing_in_words
from privgym.baselines.search.models import least_queries
from privgym.baselines.search.quantiles import QuantileReplication
from privgym.benchmarking.records import Json, Result
from privgym.benchmarking.scores import Results, Summary
from privgym.core.numbers import share
from privgym.core.printing import listed
from privgym.envs.relative.baseline import NAME as ONE_LINE_RULE


def baseline_rows(results: Results, problem: str) -> list[Json]:
    """A problem's baselines as rows of `privgym compare --json`, or none while their job is unfinished."""
    return [row for result in results.runs(problem, None) for row in result.findings.get("rows", [])]


def other_modes(results: Results, problem: str) -> list[Json]:
    """In the report of one run, the same kind of row for the mode that it did not keep."""
    runs = (run for algorithm in results.algorithms for run in results.runs(problem, algorithm))
    return [run.findings["other_mode"] for run in runs if "other_mode" in run.findings]


def best_script(results: Results, problem: str) -> Json | None:
    """The baseline that passes with the fewest queries, or the scripted allocator that earns most."""
    findings = next((result.findings for result in results.runs(problem, None)), {})
    best = findings.get("shown" if results.problems[problem].problem else "best_scripted")
    return next((row for row in baseline_rows(results, problem) if row["strategy"] == best), None)


def script_in_words(results: Results, problem: str) -> str:
    """The best baseline and its figure, such as "two-phase, with 13 queries", or a dash if there is none."""
    if (row := best_script(results, problem)) is None:
        return "–"
    figure = f"{row['queries']} queries" if "queries" in row else share(row["share_of_oracle"])
    return f"{row['strategy']}, with {figure}"


def shortfall(row: Json) -> str:
    """Why a baseline does not pass, such as "not private"."""
    if row["leak"] is None:
        return "not audited"
    refuted = [f"not {claim}" for claim in ("accurate", "private") if row[claim] is False]
    return " and ".join(refuted) or "undecided"


def tasks(results: Results) -> list[str]:
    """What the agents were asked to do, for a reader who has only the report."""
    problems = [heading.problem for heading in results.problems.values()]
    sentences = []
    if searches := [problem for problem in problems if problem]:
        sentences.append(
            "The task is private search: to find a hidden target to within ε/2, by asking whether it is at "
            "least each of a few points. An adversary sees those queries and not the answers, and its "
            "chance of guessing within δ/2 of the target must be at most 1/L. Fewer queries are better. The "
            "classic solution, Replicated Bisection, runs the same bisection in each of L parts."
            + (f" Here {searches[0]}." if len(problems) == 1 else "")
        )
    if None in problems:
        sentences.append(
            "The task in allocation is to answer the most valuable of many questions about a table, under "
            "one budget of privacy and one of compute. The oracle knows the future."
        )
    return sentences


def verdict(results: Results) -> list[str]:
    """The sentences that sum up one run or a whole benchmark. The first is the headline."""
    keys = [key for key in results.jobs if key.algorithm is not None]
    if len(keys) == 1 and (result := results.finished.get(keys[0])) and result.status == "done":
        return _run_verdict(results, result)
    sentences = [sentence for group in results.groups for sentence in _group_verdict(results, group)]
    if missing := len(results.jobs) - len(results.finished):
        sentences.insert(0, f"Unfinished: {missing} of {len(results.jobs)} jobs are missing.")
    for grade, words in (
        ("trivial", "Random search passes"),
        ("unsolved", "No run ends accurate and private"),
    ):
        if names := [name for name, each in results.grades.items() if each == grade]:
            sentences.append(f"{words} on {', '.join(names)}.")
    if names := [name for name in results.problems if _rule_passes(results, name)]:
        sentences.append(f"The {ONE_LINE_RULE}, with no training, passes on {', '.join(names)}.")
    if failed := len(results.failures):
        sentences.append(f"{failed} of {len(results.jobs)} jobs crashed. A run that crashed scores 0.")
    return sentences or ["No algorithm ran on any problem."]


def _rule_passes(results: Results, problem: str) -> bool:
    """Whether the one-line rule is among a problem's baselines, and passes within its budget of queries."""
    budget = results.problems[problem].queries
    rows = baseline_rows(results, problem)
    return any(
        row["strategy"] == ONE_LINE_RULE and row["passed"] and row["queries"] <= budget for row in rows
    )


def _group_verdict(results: Results, group: str) -> list[str]:
    """Which algorithm leads a group, in a sentence for each set of its problems that some algorithm ran.

    An algorithm that ran only some of them, as MaskablePPO does, is compared with the others on those. The
    sentence whose leader has the most passes comes first, so skipping a problem earns nothing.
    """
    everything = results.groups[group]
    algorithms_by_problems: dict[tuple[str, ...], list[str]] = {}
    for algorithm in results.algorithms:
        if ran := tuple(name for name in everything if algorithm in results.by_problem[name]):
            algorithms_by_problems.setdefault(ran, []).append(algorithm)
    describe = _most_passes if results.problems[everything[0]].problem else _highest_score
    ranks = {}
    for ran, algorithms in algorithms_by_problems.items():
        scope = f"{len(everything)} problem{'s' * (len(everything) > 1)}"
        if len(ran) < len(everything):
            scope = f"the {len(ran)} of {scope} with results for {', '.join(algorithms)}"
        row = results.summaries(group, list(ran))
        passes = max(each.passed or 0 for each in row.values())
        ranks[f"{group.capitalize()}, {scope}: {describe(row)}."] = -passes, -len(ran)
    return sorted(ranks, key=ranks.__getitem__)


def _most_passes(row: dict[str, Summary]) -> str:
    """The runs of each algorithm that pass, with the leader's queries."""
    best, *others = sorted(row.values(), key=lambda each: (-(each.passed or 0), each.above_bound or 0))
    if best.above_bound is None:
        return f"no run of {listed(list(row), 'or')} passes"
    counts = _statistical(best) + "".join(
        f", {each.algorithm} in {each.passed}{_statistical(each)}" for each in others
    )
    standing = f"average {round(best.above_bound, 1):g} above" if best.above_bound else "meet"
    return (
        f"{best.algorithm} passes in {best.passed} of {best.runs} runs{counts}. Where {best.algorithm} "
        f"passes, its queries {standing} the lower bound"
    )


def _statistical(summary: Summary) -> str:
    """A remark on how many of an algorithm's passes rest on samples, if any do."""
    return f" ({summary.passed_statistically} statistical)" if summary.passed_statistically else ""


def _highest_score(row: dict[str, Summary]) -> str:
    """The highest score, and the algorithms whose confidence intervals reach its own."""
    best, *others = sorted(row.values(), key=lambda each: -each.score.iqm)
    close = [
        each.algorithm
        for each in others
        if (each.score.high or each.score.iqm) >= (best.score.low or best.score.iqm)
    ]
    text = f"{best.algorithm} scores {best.score}"
    if close:
        return f"{text}, level with {', '.join(close)} within error"
    return f"{text}, the highest" if others else text


def _classic_verdict(baselines: list[Json], level: int) -> list[str]:
    """How Replicated Bisection does, and under a prior its form on quantiles, which is the fair rival."""
    subjects = {
        "replicated-bisection": "Replicated Bisection, the strategy of Xu (2018),",
        QuantileReplication.NAME: "The fair comparison is with its form on the prior's quantiles, which",
    }
    return [
        f"{subjects[row['strategy']]} takes {row['queries']:,}{_caveat(row, level)}."
        for row in baselines
        if row["strategy"] in subjects
    ]


def _caveat(row: Json, level: int) -> str:
    """The end of a sentence on a baseline that does not pass: ", but is not private here (leak 0.79)"."""
    if row["passed"]:
        return ""
    figures = []
    if row.get("accurate") is False:
        figures.append(f"accuracy {share(row['accuracy'])}")
    if row["private"] is False:  # The leak gets as many digits as it takes to show it above 1/L.
        leak = row["leak_interval"][0]
        shown = next((each for digits in range(2, 16) if (each := round(leak, digits)) > 1 / level), leak)
        figures.append(f"leak {'' if row['exact'] else 'at least '}{shown}")
    return f", but is {shortfall(row)} here" + (f" ({', '.join(figures)})" if figures else "")


def _modes_verdict(findings: Json) -> list[str]:
    """Which of an agent's modes its run kept, and the figures of the other."""
    if (other := findings.get("other_mode")) is None:
        return []
    about = "" if other["exact"] else "about "
    leak = "" if other["leak_is_bound"] else f" and leak {about}{share(other['leak'])}"
    return [
        f"The run kept its {'greedy' if other['mode'] == 'sampled' else 'sampled'} mode. Its {other['mode']} "
        f"mode has accuracy {about}{share(other['accuracy'])}{leak}."
    ]


def _run_verdict(results: Results, result: Result) -> list[str]:
    findings = result.findings
    name = result.key.problem
    script = [f"The best script is {script_in_words(results, name)}."] if best_script(results, name) else []
    if (problem := results.problems[name].problem) is None:
        low, high = findings["interval"]
        return [f"It earns {result.score:.1%} of the oracle's value ({low:.1%} to {high:.1%}).", *script]
    low, high = findings["leak_interval"]
    leak = f"{findings['leak']:.6g}" if findings["exact"] else f"between {low:.4g} and {high:.4g}"
    standing = (
        f", so it is {standing_in_words(problem, findings['queries'], findings['exact'])}"
        if result.passed
        else ""
    )
    return [
        f"{findings['verdict'][0].upper()}{findings['verdict'][1:]}, with {findings['queries']} queries.",
        f"Its accuracy is {share(findings['accuracy'])}. The best possible adversary's success, the leak, is "
        f"{leak}, against a limit of 1/{problem.level}, under the prior {problem.prior_name}. "
        f"Method: {findings['method']}.",
        *_modes_verdict(findings),
        *_classic_verdict(baseline_rows(results, name), problem.level),
        *script,
        f"No accurate and private strategy needs fewer than {least_queries(problem)} queries{standing}.",
    ]

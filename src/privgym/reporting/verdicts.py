"""The report's verdict: the results summed up in a few sentences."""

from privgym.api.comparison_rows import standing_in_words
from privgym.baselines.search.models import least_queries
from privgym.benchmarking.records import Json, Result
from privgym.benchmarking.scores import Results, Summary
from privgym.core.numbers import share


def baseline_rows(results: Results, problem: str) -> list[Json]:
    """A problem's baselines as rows of `privgym compare --json`, or none while their job is unfinished."""
    return [row for result in results.runs(problem, None) for row in result.findings.get("rows", [])]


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
    sentences = [_group_verdict(results, name, row) for name, row in results.by_group.items() if row]
    if missing := len(results.jobs) - len(results.finished):
        sentences.insert(0, f"Unfinished: {missing} of {len(results.jobs)} jobs are missing.")
    for grade, words in (
        ("trivial", "Random search passes"),
        ("unsolved", "No run ends accurate and private"),
    ):
        if names := [name for name, each in results.grades.items() if each == grade]:
            sentences.append(f"{words} on {', '.join(names)}.")
    if failed := len(results.failures):
        sentences.append(f"{failed} of {len(results.jobs)} jobs crashed. A run that crashed scores 0.")
    return sentences or ["No algorithm has results for a whole group of problems."]


def _group_verdict(results: Results, group: str, row: dict[str, Summary]) -> str:
    """Which algorithm leads a group."""
    count = len(results.groups[group])
    is_search = results.problems[results.groups[group][0]].problem is not None
    words = _most_passes(row) if is_search else _highest_score(row)
    return f"{group.capitalize()}, {count} problem{'s' * (count > 1)}: {words}."


def _most_passes(row: dict[str, Summary]) -> str:
    """The runs of each algorithm that pass, with the leader's queries."""
    best, *others = sorted(row.values(), key=lambda each: (-(each.passed or 0), each.above_bound or 0))
    if best.above_bound is None:
        return "no run passes"
    counts = "".join(f", {each.algorithm} in {each.passed}" for each in others)
    statistical = sum(each.passed_statistically for each in row.values())
    counts += f" ({statistical} of these on statistical verdicts)" if statistical else ""
    return (
        f"{best.algorithm} passes in {best.passed} of {best.runs} runs{counts}. Where {best.algorithm} "
        f"passes, its queries average {round(best.above_bound, 1):g} above the lower bound"
    )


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
    for row in baseline_rows(results, name):
        if row["strategy"] == "replicated-bisection":
            caveat = "" if row["passed"] else ", and is not shown to pass here"
            script.insert(
                0, f"Replicated Bisection, the strategy of Xu (2018), takes {row['queries']:,}{caveat}."
            )
    return [
        f"{findings['verdict'][0].upper()}{findings['verdict'][1:]}, with {findings['queries']} queries.",
        f"Its accuracy is {findings['accuracy']:.10g}. The best possible adversary's success, the leak, is "
        f"{leak}, against a limit of 1/{problem.level}, under the prior {problem.prior_name}. "
        f"Method: {findings['method']}.",
        *script,
        f"No accurate and private strategy needs fewer than {least_queries(problem)} queries{standing}.",
    ]

"""What the results come to, in sentences."""

from privgym.baselines.search.models import least_queries
from privgym.benchmarking.records import Json, Result
from privgym.benchmarking.scores import Results, Summary
from privgym.core.numbers import share


def baseline_rows(results: Results, problem: str) -> list[Json]:
    return [row for result in results.runs(problem, None) for row in result.findings.get("rows", [])]


def best_script(results: Results, problem: str) -> Json | None:
    """The baseline that passes with the fewest queries, or the scripted allocator that earns most."""
    found = next((result.findings for result in results.runs(problem, None)), {})
    best = found.get("shown" if results.problems[problem].problem else "best_scripted")
    return next((row for row in baseline_rows(results, problem) if row["strategy"] == best), None)


def script_in_words(results: Results, problem: str) -> str:
    if (row := best_script(results, problem)) is None:
        return "–"
    figure = f"{row['queries']} queries" if "queries" in row else share(row["share_of_oracle"])
    return f"{row['strategy']}, with {figure}"


def verdict(results: Results) -> list[str]:
    """The first sentence is the headline."""
    keys = [key for key in results.jobs if key.algorithm is not None]
    if len(keys) == 1 and (result := results.finished.get(keys[0])) and result.status == "done":
        return _one_run(results, result)
    sentences = [_group(results, name, row) for name, row in results.by_group.items() if row]
    if missing := len(results.jobs) - len(results.finished):
        sentences.insert(0, f"Unfinished: {missing} of {len(results.jobs)} jobs are missing.")
    unsolved = [
        name
        for name, row in results.by_problem.items()
        if row and all(each.passed == 0 for each in row.values())
    ]
    if unsolved:
        sentences.append(f"No run ends accurate and private on {', '.join(unsolved)}.")
    if failed := len(results.failures):
        sentences.append(f"{failed} of {len(results.jobs)} jobs failed. A failed run scores 0.")
    return sentences or ["No algorithm has results for a whole group of problems."]


def _group(results: Results, group: str, row: dict[str, Summary]) -> str:
    best, *others = sorted(row.values(), key=lambda each: (-each.score.iqm, -(each.passed or 0)))
    count = len(results.groups[group])
    close = [
        each.algorithm
        for each in others
        if (each.score.high or each.score.iqm) >= (best.score.low or best.score.iqm)
    ]
    return (
        f"{group.capitalize()}: {best.algorithm} scores {best.score} on {count} problem{'s' * (count > 1)}"
        + (f", level with {', '.join(close)} within error." if close else ", the highest." if others else ".")
        + (
            ""
            if best.passed is None
            else f" Runs that end accurate and private: {best.passed} of {best.runs}."
        )
    )


def _one_run(results: Results, result: Result) -> list[str]:
    found, name = result.findings, result.key.problem
    script = [f"The best script is {script_in_words(results, name)}."] * bool(best_script(results, name))
    if (problem := results.problems[name].problem) is None:
        low, high = found["interval"]
        return [f"It earns {result.score:.1%} of the oracle's value ({low:.1%} to {high:.1%}).", *script]
    low, high = found["leak_interval"]
    leak = f"{found['leak']:.6g}" if found["exact"] else f"between {low:.4g} and {high:.4g}"
    return [
        f"{found['verdict'].capitalize()}, with {found['queries']} queries.",
        f"Its accuracy is {found['accuracy']:.10g}. The best possible adversary's success, the leak, is "
        f"{leak}, against a limit of 1/{problem.level}. Method: {found['method']}.",
        *script,
        f"No accurate and private strategy needs fewer than {least_queries(problem)} queries.",
    ]

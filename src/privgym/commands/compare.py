"""`privgym compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from privgym.api import comparisons
from privgym.api.allocation import EPISODES, compare_allocators
from privgym.baselines import ADVERSARIES
from privgym.commands import options
from privgym.commands.options import given, option, refuse
from privgym.envs import AuditedEnv
from privgym.envs.registration import env_class, load_env
from privgym.search.adversary import Adversary
from privgym.search.problem import Problem

if TYPE_CHECKING:
    from privgym.agents import LearnedAdversary


def compare(
    strategies: options.Strategies = None,
    env: Annotated[
        str | None, option("budget and workload compare allocators. Others, or FILE.py:ID, set the problem.")
    ] = None,
    *,
    problem_options: options.ProblemOptions,
    adversary: Annotated[
        list[str] | None,
        option(
            f"learned, to train an attacker on each strategy; or exact, {options.OTHER_ADVERSARIES}. "
            "Repeat it for more columns.",
            "exact",
        ),
    ] = None,
    mode: options.ModeOption = None,
    budget_options: options.BudgetOptions,
    episodes: Annotated[int | None, option("Budget: the paired episodes.", str(EPISODES), min=2)] = None,
    seed: Annotated[int, option("Seed of the picture, sampling and attackers.", min=0)] = 0,
    out: Annotated[Path, option("The folder for the pictures.", file_okay=False)] = Path("figures"),
    model_options: options.SavedModelOptions,
    as_json: options.Json = False,
) -> None:
    """Audit strategies, and show them beside the baselines and bounds.

    The problem defaults to that of the first run folder.
    """
    with options.output(as_json) as (console, result):
        from privgym.commands.showing import show
        from privgym.figures import comparison_episode, queries_figure

        budget_options |= given(episodes=episodes)
        env = load_env(env) if env else None
        if env and not issubclass(env_class(env), AuditedEnv):
            takes = env_class(env).parameters() | {"episodes"}
            unfit = {name: value for name, value in budget_options.items() if name not in takes}
            refuse(
                f"--env {env_class(env).name}",
                problem_options | given(adversary=adversary, mode=mode) | unfit,
            )
            with console.status("Tuning the scripted allocators, and playing"):
                allocators = compare_allocators(
                    *dict.fromkeys([*(strategies or ()), "pretrained"]), seed=seed, env=env, **budget_options
                )
            result |= show(allocators, {}, out, console)
            return
        refuse("a search: add --env budget", budget_options)
        sources = options.load_models(strategies or (), env, problem_options, **model_options)
        default = comparisons.own_problem(sources, options.default_problem(env) if env else None)
        problem = options.read_problem(default, problem_options)
        sample = options.read_mode(mode, sources)
        fixed, attackers = _read_adversaries(adversary or [], problem)
        with console.status("Auditing, and training attackers" if attackers else "Auditing"):
            audited = comparisons.compare(
                *sources,
                problem=problem,
                adversaries=fixed,
                attacker=attackers,
                seed=seed,
                env=env,
                sample=sample,
            )
        episode = comparison_episode(audited, fixed[0] if fixed else None, seed)
        figures = {"queries": queries_figure(audited), "episode": episode}
        result |= show(audited, figures, out, console, [each.name for each in fixed])


def _read_adversaries(
    names: list[str], problem: Problem
) -> tuple[list[Adversary], "list[type[LearnedAdversary]]"]:
    """The fixed adversaries, and the kinds of attacker to train, that `--adversary` names.

    "exact" is neither, since the audit always scores it. The scripted ones do not import torch.
    """
    fixed: list[Adversary] = []
    attackers: list[type[LearnedAdversary]] = []
    for name in dict.fromkeys(names):
        if name in ADVERSARIES:
            fixed.append(ADVERSARIES[name])
        elif name != "exact":
            from privgym.agents import use_one_thread
            from privgym.agents.adversaries import by_name

            use_one_thread()
            if kind := by_name.LEARNED.get(name):
                attackers.append(kind)
            else:
                loaded = by_name.fixed_adversary(name, problem)
                if any(each.name == loaded.name for each in fixed):  # Saved ones are named after their kind.
                    loaded.name = name
                fixed.append(loaded)
    return fixed, list(dict.fromkeys(attackers))

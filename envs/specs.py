"""Keeping an environment's Gymnasium spec plain JSON, whatever form its prior was given in."""

from dataclasses import replace
from typing import Any

from gymnasium.envs.registration import EnvSpec

from privgym.search.prior_reading import can_be_stored


class StorableSpec:
    """The `spec` attribute of an environment, or of a vector environment that has one as its `env`.

    `gym.make` sets it to the arguments as they were given. A prior that is a SciPy distribution, a histogram
    or a path is replaced here by the form in which a run folder would store it.
    """

    def __get__(self, env: Any, owner: type | None = None) -> EnvSpec | None:
        return None if env is None else vars(env).get("spec")

    def __set__(self, env: Any, spec: EnvSpec | None) -> None:
        problem = getattr(getattr(env, "env", env), "problem", None)
        if spec and problem and not isinstance(spec.kwargs.get("prior"), str | dict | None):
            stored = problem.stated.to_json().get("prior")
            if can_be_stored(stored):
                spec = replace(spec, kwargs=spec.kwargs | {"prior": stored})
        vars(env)["spec"] = spec

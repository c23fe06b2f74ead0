"""Loading a Stable-Baselines3 zip file, or a run of the RL Baselines3 Zoo, with the environment that it had.

Both hold pickles, so loading one runs whatever code its author put there. The caller must have asked.
That code can raise anything, so any failure counts as a fault of the file.
"""

import io
import shutil
import tempfile
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

import sb3_contrib
import stable_baselines3 as sb3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from privgym.core.errors import PrivgymError, StorageError, reporting
from privgym.core.files import zoo_settings
from privgym.envs import IDS, AuditedEnv, make_unwrapped
from privgym.envs.registration import env_class, env_id_of
from privgym.search.problem import Problem

# A zip file names its policy's class, and not its algorithm. A2C and TRPO have PPO's policy, and DDPG TD3's.
_ALGORITHMS = (
    *(sb3_contrib.RecurrentPPO, sb3_contrib.MaskablePPO, sb3.PPO, sb3.DQN, sb3_contrib.QRDQN),
    *(sb3.SAC, sb3_contrib.TQC, sb3_contrib.CrossQ, sb3.TD3, sb3_contrib.ARS),
)
_STATISTICS = "vecnormalize.pkl"  # The Zoo keeps one normaliser for a run, and overwrites it.


def load_with_env(
    path: Path,
    env: str | None,
    problem: Problem | None,
    normalizer: Path | None,
    vouched: bool,
    arguments: dict[str, Any],
) -> tuple[BaseAlgorithm, VecEnv]:
    """A saved model, and its wrapped environment. `privgym.load_model` documents the arguments.

    `vouched` says that the user has named the normaliser, or has said that there is none.
    """
    folder = path if path.is_dir() else path.parent
    if settings := zoo_settings(folder):
        if arguments:
            raise PrivgymError(f"{path} is a run of the Zoo, which has its own arguments")
        last_model = settings.with_name(f"{settings.name}.zip")
        model = _load_zip(path if path != folder else last_model)
        zoo_env = _zoo_env(settings, env, normalizer)
        if vouched and not normalizer and getattr(unwrap_vec_normalize(zoo_env), "norm_obs", False):
            raise PrivgymError(
                f"{path} is of a run of the Zoo that had a normaliser, and is another policy without it: "
                "leave out --normalizer none, or name the normaliser's file"
            )
        if path not in (folder, last_model) and not normalizer:
            _check_checkpoint(path, model, unwrap_vec_normalize(zoo_env), settings / _STATISTICS)
        return model, zoo_env
    model = _load_zip(path)
    base = _fitting_env(model, env, problem, arguments)
    vec_env: VecEnv = DummyVecEnv([lambda: base])
    if normalizer:
        with reporting(StorageError, f"{normalizer} is no VecNormalize for {path}", Exception):
            vec_env = VecNormalize.load(str(normalizer), vec_env)
    return model, vec_env


def _load_zip(path: Path) -> BaseAlgorithm:
    with reporting(StorageError, f"{path} does not load as a Stable-Baselines3 model", Exception):
        data: Any = load_from_zip_file(path, device="cpu")[0]
        kind = next(
            each
            for each in _ALGORITHMS
            if issubclass(data["policy_class"], each.policy_aliases[_alias(each)])
        )
        model: BaseAlgorithm = kind.load(path, device="cpu", custom_objects={"buffer_size": 1})
    return model


def _alias(algorithm: type[BaseAlgorithm]) -> str:
    """The name of the policy that the algorithm's others derive from."""
    return next(iter(algorithm.policy_aliases))


def _fitting_env(
    model: BaseAlgorithm, env: str | None, problem: Problem | None, arguments: dict[str, Any]
) -> Any:
    """The environment that has the model's spaces. They may also show its parts or its queries."""
    names = [env] if env else [name for name in IDS if issubclass(env_class(name), AuditedEnv)]
    arguments = (problem.to_json() if problem else {}) | arguments
    fitting = []
    for name in names:
        parameters = env_class(name).parameters()
        own = dict(arguments)
        if "parts" in parameters and hasattr(model.action_space, "n"):
            own.setdefault("parts", int(model.action_space.n))
        if env and not own.keys() <= parameters:
            raise PrivgymError(f"the {name} environment takes no {', '.join(own.keys() - parameters)}")
        with suppress(*(() if env else (PrivgymError, TypeError))):
            made: Any = make_unwrapped(name, **own)
            size = made.observation_space.shape[0]
            missing = (model.observation_space.shape or (0,))[-1] - size
            if missing and "queries" not in own and made.observes_bracket:
                made = make_unwrapped(name, **own, queries=made.queries + missing // made.problem.dimensions)
            is_for_problem = problem in (None, made.problem)
            same_spaces = (made.observation_space, made.action_space) == (
                model.observation_space,
                model.action_space,
            )
            if env or (is_for_problem and same_spaces):
                fitting.append(made)
    if len(fitting) != 1:
        found = " and ".join(each.name for each in fitting) or "no"
        raise PrivgymError(
            f"a zip file does not say what it was trained on, and {found} environment for this problem has "
            "its spaces: give the problem, and --env and --argument as they were in training"
        )
    return fitting[0]


def _check_checkpoint(path: Path, model: BaseAlgorithm, normalizer: Any, file: Path) -> None:
    """Fail unless a run's normaliser is that of this checkpoint: it has seen its steps, and one reset."""
    if normalizer is None or not normalizer.norm_obs:
        return
    if round(normalizer.obs_rms.count) != model.num_timesteps + model.n_envs:
        raise PrivgymError(
            f"{path} was saved at step {model.num_timesteps:,}, and the Zoo kept only the normaliser of "
            "another step, with which it is another policy. Audit the run's folder, or name the normaliser "
            f"that you will use it with, as in --normalizer {file}"
        )


def _zoo_env(settings: Path, env_name: str | None, normalizer: Path | None) -> VecEnv:
    """The environment of a run, as the Zoo's own `enjoy` makes it, but with `normalizer` if that is given."""
    try:
        import yaml
        from rl_zoo3.utils import create_test_env, get_saved_hyperparams
    except ImportError as error:
        raise PrivgymError("a run of the Zoo needs its package: pip install rl_zoo3") from error
    with reporting(StorageError, f"{settings.parent} does not load as a run of the Zoo", Exception):
        options = yaml.unsafe_load((settings / "args.yml").read_bytes())
        env_id = env_id_of(options["env"])
        if env_name and env_id_of(env_name) != env_id:
            raise PrivgymError(f"{settings.parent} is a run of the Zoo on {env_id}, and not on {env_name}")
        hyperparameters, _ = get_saved_hyperparams(str(settings), test_mode=True)
        if normalizer and not hyperparameters["normalize"]:
            raise PrivgymError(f"{settings.parent} is a run of the Zoo that had no normaliser")
        arguments = hyperparameters.get("env_kwargs") or options["env_kwargs"]
        with redirect_stdout(io.StringIO()), tempfile.TemporaryDirectory() as statistics:
            if hyperparameters["normalize"]:
                shutil.copy(normalizer or settings / _STATISTICS, Path(statistics, _STATISTICS))
            env: VecEnv = create_test_env(
                env_id,
                stats_path=statistics,
                should_render=False,
                hyperparams=hyperparameters,
                env_kwargs=arguments,
            )
    return env

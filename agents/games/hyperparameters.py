"""How agents train on an environment, as data. Reading it needs no torch.

`algorithms.toml` is the table of algorithms. An environment's own file, which its row names as `training`,
may have any of these:

| key | meaning |
|---|---|
| `steps` | when `privgym train` gives up |
| `tuned` | the hyperparameters of `privgym train` with the environment's default algorithm |
| `variants.NAME` | changes to those two, where the row's `variant` gives that name |
| `stock.ALGORITHM` | changes to an algorithm's usual hyperparameters, for the benchmark and `--algorithm` |

Hyperparameters have one format wherever they stand. docs/training.md lists privgym's own, and any other goes
to the algorithm's class.
"""

import tomllib
from pathlib import Path
from typing import Any

from privgym.agents.games.table import game_of
from privgym.core.errors import PrivgymError, reporting
from privgym.envs.single import BatchEnv

Hyperparameters = dict[str, Any]

ALGORITHMS: dict[str, dict[str, Any]] = tomllib.loads(
    Path(__file__).with_name("algorithms.toml").read_text("utf-8")
)


def training_table(kind: type[BatchEnv[Any]], variant: str | None = None) -> dict[str, Any]:
    """Read an environment's `training` file.

    Args:
        kind: the environment's class.
        variant: the variant whose changes to make. One that the file lacks changes nothing.

    Returns:
        Every key that this module's docstring lists, with a default where the file has none.

    Raises:
        PrivgymError: if it cannot be read, or has a key or a trainer of its own, which would be ignored.
    """
    table: dict[str, Any] = {"steps": 1_000_000, "tuned": {}, "variants": {}, "stock": {}}
    if file := game_of(kind).training:
        with reporting(PrivgymError, f"cannot read {file}", OSError, ValueError):
            written = tomllib.loads(Path(file).read_text("utf-8-sig"))
        if unknown := sorted(written.keys() - {*table, "trainer"}):
            raise PrivgymError(
                f"{file} has {unknown[0]!r}, which is none of {', '.join(table)}. Hyperparameters go in tuned"
            )
        table |= written
    if not table.get("trainer", "privgym.").startswith("privgym."):
        raise PrivgymError(f"{file} names a trainer, but one loop trains all games: give it a row in GAMES")
    changes: dict[str, Any] = table["variants"].get(variant, {})
    return table | changes | {"tuned": table["tuned"] | changes.get("tuned", {})}


def algorithms_for(env: BatchEnv[Any]) -> list[str]:
    """The names of the algorithms that fit an environment's action space, and its masks or lack of them."""
    return [
        name
        for name, row in ALGORITHMS.items()
        if type(env.action_space).__name__ in row["actions"]
        and (hasattr(env, "action_masks") or not row.get("needs_masks"))
    ]


def default_algorithm(env: BatchEnv[Any]) -> str:
    """The algorithm of `privgym train`, and of any run whose hyperparameters name none."""
    return "MaskablePPO" if hasattr(env, "action_masks") else "PPO"


def stock_hyperparameters(kind: type[BatchEnv[Any]], algorithm: str) -> Hyperparameters:
    """The hyperparameters that the benchmark and `--algorithm` use.

    Args:
        kind: the environment's class.
        algorithm: a name in `ALGORITHMS`.

    Returns:
        That name under "algorithm", and its usual hyperparameters with the environment's changes to them.
    """
    changes = training_table(kind)["stock"].get(algorithm, {})
    return {"algorithm": algorithm, **ALGORITHMS[algorithm]["hyperparameters"], **changes}

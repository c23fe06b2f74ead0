"""The colour of each strategy and algorithm, which is the same in every figure."""

import zlib
from collections.abc import Iterable
from pathlib import PurePath

_FIXED = {
    "bisection": "#999999",
    "replicated-bisection": "#0072b2",
    "two-phase": "#009e73",
    "opportunistic": "#cc79a7",
    "guessing-bisection": "#56b4e9",
    "dense": "#332288",
    "planned": "#882255",
    "planned-with-coins": "#117733",
    "replicated-quantiles": "#999933",
    "one-line-rule": "#e69f00",
    "least-leak": "#4d4d4d",
    # The noisy model has none of the scripts whose colours these share.
    "probabilistic-bisection": "#cc79a7",
    "replicated-probabilistic-bisection": "#332288",
    "two-stage-probabilistic-bisection": "#882255",
    "trained agent": "#c0392b",
    "PPO": "#d55e00",
    "MaskablePPO": "#7b3294",
    "DQN": "#17becf",
    "SAC": "#8c564b",
    "random-search": "#4d4d4d",
}
_OTHERS = ("#c0392b", "#e7298a", "#a6611a", "#3f51b5", "#1b2a41", "#008080", "#ff6f61", "#666600")


def colours_of(names: Iterable[str]) -> dict[str, str]:
    """The colours of the strategies in one figure, by name.

    A name that privgym does not know gets a colour by its checksum, and a run folder by that of the last part
    of its path. Only where two in a figure would then look alike does the later one take the next colour.
    """
    colours: dict[str, str] = {}
    for name in dict.fromkeys(names):
        first = zlib.crc32(PurePath(name).name.encode(errors="replace")) % len(_OTHERS)
        choices = _OTHERS[first:] + _OTHERS[:first]
        free = (colour for colour in choices if colour not in colours.values())
        colours[name] = _FIXED.get(name) or next(free, choices[0])
    return colours

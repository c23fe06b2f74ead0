"""Checksums of the state that a user's code can reach, through its closure, globals and attributes.

The audit assumes that a run depends on the responses and the coins alone. A counter or a random generator
breaks that, even if it changes one run in a million. So the audit takes checksums of this state before and
after it calls the code, and compares them.

Pickle already knows how to visit everything that an object holds, cycles included. So `HiddenState` is a
pickler whose output goes into a checksum, and is never loaded. It differs from plain pickling in three ways:

- A user's functions, classes and modules are read in full. Pickle would save only their names.
- What cannot be pickled is read by asking the garbage collector what it refers to.
- What changes in normal use is left out: an environment's episode, and the buffers of RL libraries.
"""

import gc
import inspect
import pickle
import sys
import sysconfig
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

# Classes are known by name, so that their libraries need not be imported.
_GENERATORS = {
    "numpy.random._generator.Generator",
    "numpy.random.bit_generator.BitGenerator",
    "numpy.random.mtrand.RandomState",
    "random.Random",
    "torch._C.Generator",
}
_ENVIRONMENTS = {
    "gymnasium.core.Env",
    "gymnasium.vector.vector_env.VectorEnv",
    "privgym.search.oracles.HoldsSecrets",
    "stable_baselines3.common.vec_env.base_vec_env.VecEnv",
}
_IGNORED = {  # No action is read from these, and they are large, or rewritten by every call.
    "privgym.search.user_code.UserCode",
    "sb3_contrib.common.maskable.distributions.MaskableDistribution",
    "stable_baselines3.common.buffers.BaseBuffer",
    "stable_baselines3.common.distributions.Distribution",
    "torch.distributions.distribution.Distribution",
}
_SPACE = "gymnasium.spaces.space.Space"
_STRATEGY = "privgym.search.strategy.Strategy"
_TENSOR = "torch.Tensor"


class HiddenState(pickle.Pickler):
    """A snapshot, in checksums, of all that `code` can reach.

    Args:
        code: a function, a bound method, or any other object.
    """

    checksums: dict[str, int]
    """One for each variable or attribute of the code, by name, and one for the code object itself."""
    generators: dict[str, list[int]]
    """Under the same names, a checksum of each random generator that was found there."""
    environments: list[Any]
    """Every environment, wrapper and batch of episodes. Their episodes are not part of the checksums."""
    size: int
    """The bytes that went into the checksums."""
    has_user_code: bool
    """Whether any function or class in it comes from outside the installed libraries."""

    def __init__(self, code: Any) -> None:
        super().__init__(self, pickle.HIGHEST_PROTOCOL)
        self.checksums = {}
        self.generators = {}
        self.environments = []
        self.has_user_code = False
        self.size = 0
        function = inspect.unwrap(code) if isinstance(code, FunctionType) else None
        self._own_package = _package(function.__globals__) if isinstance(function, FunctionType) else None
        if isinstance(function, FunctionType):
            named = _variables(function)
        else:
            named = dict(getattr(getattr(code, "__self__", code), "__dict__", {}))
        with warnings.catch_warnings(action="ignore"):
            for name, value in (named | {"its own state": code}).items():
                self._checksum = 0
                self._found_generators = self.generators.setdefault(name, [])
                with suppress(RecursionError):  # What lies deeper is left to the replays.
                    self.dump(value)
                self.checksums[name] = self._checksum

    def objects(self) -> dict[int, Any]:
        """Every container and instance that was reached, by id, except environments, wrappers and spaces."""
        return {key: thing for key, (_, thing) in self.memo.copy().items() if not is_layer(thing)}

    def write(self, data: Any) -> None:
        """Receive the pickler's output, and add it to the current checksum."""
        self._checksum = zlib.crc32(data, self._checksum)
        self.size += memoryview(data).nbytes

    def reducer_override(self, thing: Any) -> Any:
        """Pickle anything but plain containers as the list of its contents, which may form cycles."""
        return NotImplemented if thing is list else (list, (), None, iter(self._contents(thing)))

    def _contents(self, thing: Any) -> Sequence[Any]:
        """The values that stand for an object in the checksum. They are pickled in turn."""
        if (
            isinstance(thing, np.ndarray | np.generic)
            and type(thing).__module__ == "numpy"
            and not thing.dtype.hasobject
        ):
            self.size += thing.nbytes
            return [zlib.crc32(np.ascontiguousarray(thing).view(np.uint8).data)]
        if isinstance(thing, FunctionType | ModuleType | type):
            return self._definition(thing)
        ancestry = _ancestry(thing)
        if ancestry & _IGNORED:
            return []
        if ancestry & _ENVIRONMENTS:
            self.environments.append(thing)
            # Keep only the layers inside it, and the statistics that normalise its observations.
            return [each for name, each in vars(thing).items() if name == "obs_rms" or is_layer(each)]
        if _STRATEGY in ancestry and type(thing).__module__.startswith("privgym."):  # The rest is caches.
            return [thing.user_code and thing.user_code.code]
        with suppress(Exception):
            if _TENSOR in ancestry:  # Its own pickle holds a memory address.
                return [thing.detach().cpu().numpy()]
            if ancestry & _GENERATORS:
                self._found_generators.append(zlib.crc32(pickle.dumps(thing)))
            reduced = thing.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            if isinstance(reduced, str):
                return [reduced, getattr(thing, "__wrapped__", None)]
            # By the pickle protocol: a constructor, its arguments, a state, list items and dict items.
            items = [list(each) for each in reduced[3:5] if each]
            # A library's pickle leaves out its caches. A user's might leave out anything.
            attributes = None if self._is_library_class(type(thing)) else getattr(thing, "__dict__", None)
            return [*reduced[:3], *items, attributes]
        return [type(thing), *gc.get_referents(thing)]

    def _definition(self, thing: FunctionType | ModuleType | type) -> Sequence[Any]:
        """The contents of a function, module or class.

        A library's are assumed to keep no state. Only a function's closure is read, as it may wrap a user's.
        """
        if isinstance(thing, FunctionType):
            if self._is_library(thing.__globals__):
                return [thing.__qualname__, _closure(thing)]
            self.has_user_code = True
            return [thing.__qualname__, _variables(thing)]
        if self._is_library(vars(thing)) if isinstance(thing, ModuleType) else self._is_library_class(thing):
            return [thing.__name__]
        self.has_user_code = True
        members = {
            name: member
            for name, member in list(vars(thing).items())
            if not name.startswith("__") or isinstance(member, FunctionType)
        }
        return [members, getattr(thing, "__bases__", None)]

    def _is_library_class(self, kind: type) -> bool:
        module = sys.modules.get(kind.__module__)
        return module is not None and self._is_library(vars(module))

    def _is_library(self, module: dict[str, Any]) -> bool:
        """Whether the module with these globals is privgym, or is installed and not the code's own."""
        package = _package(module)
        if package == "privgym" or package in sys.builtin_module_names:
            return True
        return package != self._own_package and _is_installed(module.get("__file__") or "")


def is_layer(thing: object) -> bool:
    """Whether this is an environment, a wrapper, a batch, a list of them, or a space."""
    if type(thing) is list:
        return bool(thing) and is_layer(thing[0])
    return bool(_ancestry(thing) & {*_ENVIRONMENTS, _SPACE})


def _ancestry(thing: object) -> set[str]:
    """The full names of an object's class and of all its base classes."""
    kind: type = type(thing)
    return _class_names(kind)


@lru_cache(1024)
def _class_names(kind: type) -> set[str]:
    return {f"{each.__module__}.{each.__qualname__}" for each in kind.__mro__}


def _package(module: dict[str, Any]) -> str:
    """The top-level package of the module with these globals."""
    return str(module.get("__name__")).partition(".")[0]


@lru_cache(1024)
def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file or file.startswith(sysconfig.get_path("stdlib"))


def _closure(function: FunctionType) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            variables[name] = cell.cell_contents
    return variables


def _mentioned_names(code: CodeType) -> Iterator[str]:
    """The global and attribute names that compiled code mentions, also in nested functions."""
    yield from code.co_names
    for nested in code.co_consts:
        if isinstance(nested, CodeType):
            yield from _mentioned_names(nested)


def _variables(function: FunctionType) -> dict[str, Any]:
    """The globals and modules that a function names, and its closure, defaults and attributes."""
    named = {
        name: scope[name]
        for name in _mentioned_names(function.__code__)
        for scope in (sys.modules, function.__globals__)
        if name in scope
    }
    positional = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    return named | _closure(function) | defaults | (function.__kwdefaults__ or {}) | vars(function)

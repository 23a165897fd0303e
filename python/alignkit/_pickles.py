"""A pickle names each function's and class's module. New ones name a public module, and those of 0.1.0 still load."""

import sys
from importlib import import_module
from typing import Any


def publish(module: str, *former_homes: str) -> None:
    """Makes `module` the home of all that it exports from private modules, and has it stand in for `former_homes`."""
    public = sys.modules[module]
    for name in public.__all__:
        if "._" in getattr(value := getattr(public, name), "__module__", ""):
            value.__module__ = module
    sys.modules.update({f"{module}.{each}": public for each in former_homes})


class JaxEngine:
    front_end = "alignkit.jax"


class NumPyEngine:
    front_end = "alignkit.numpy"


class Functions:
    """In 0.1.0 a JAX or NumPy function was a method of this class, whose engine told the front end."""

    _engine: JaxEngine | NumPyEngine

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(import_module(self._engine.front_end), name)


for _former_home in ("_functions", "jax._engine", "numpy._engine"):
    sys.modules[f"alignkit.{_former_home}"] = sys.modules[__name__]

"""What every front end refuses by itself, since the core never sees it."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn


def keys_and_values(name: str, mapping: Mapping[int, int]) -> tuple[list[int], list[int]]:
    if not isinstance(mapping, Mapping):
        raise TypeError(f"{name} is {mapping!r}, but must map classes to frames")
    return list(mapping.keys()), list(mapping.values())


def check_fields(name: str, value: Any, *fields: str) -> None:
    for field in fields:
        if not hasattr(value, field):
            raise TypeError(f"{name} is a {type(value).__name__}, but must have a .{' and a .'.join(fields)}")


def check_encoder(shape: Sequence[int], of_states: Sequence[int]) -> None:
    """For `prune`, whose encoder the core never reads."""
    if len(shape) != 3 or tuple(shape[:2]) != tuple(of_states[:2]):
        raise ValueError(f"encoder has shape {list(shape)}, but must be [B, T, D] for starts of {list(of_states[:2])}")


def refuse_second_derivative(*_: object) -> NoReturn:
    raise RuntimeError("alignkit's operations have no second derivative: their gradient cannot be differentiated")

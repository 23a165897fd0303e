"""What the functions of `alignkit.numpy` and `alignkit.jax` ask of their framework."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic

from alignkit._arrays import Integers
from alignkit._results import Array


@dataclass(frozen=True)
class Request:
    """One of the core's operations, without its arrays.

    Attributes:
        options: In the order in which the core reads them. Those of a loss end with `reduction`, `zero_infinity` and
            `skip_nan`.
        upstream_count: How many of the first outputs are differentiable.
        shared: The inputs that belong to all items, by position. The others have B as their first axis, unless they
            are packed or concatenated.
        is_separable: Whether each item's results depend on that item alone.
    """

    name: str
    options: tuple[Any, ...]
    validate: bool
    upstream_count: int = 1
    is_loss: bool = True
    inplace: bool = False
    shared: tuple[int, ...] = ()
    is_separable: bool = True


class Engine(ABC, Generic[Array]):
    @abstractmethod
    def run(self, request: Request, inputs: Sequence[Array | None], batch: Sequence[Integers | None]) -> list[Array]:
        """The outputs. `inputs` come from the methods below, and `batch` is the targets and both lengths."""

    @abstractmethod
    def scores(self, name: str, value: Any) -> Array: ...

    @abstractmethod
    def integers(self, name: str, value: Integers) -> Array: ...

    @abstractmethod
    def seed(self, value: Any) -> Array: ...

    @abstractmethod
    def longest(self, name: str, lengths: Integers | None) -> int | None:
        """The largest length, if that is known yet."""

    @abstractmethod
    def repeated(self, frames: Array, band: int) -> Array:
        """`[B, T, D]` as `[B, T, band, D]`."""

    def allows_tf32(self) -> bool:
        return False

from collections.abc import Sequence
from typing import Any, TypeAlias

# Argument name, address, dtype name, GPU ordinal or -1, shape, strides in elements.
_Tensor: TypeAlias = tuple[str, int, str, int, Sequence[int], Sequence[int]]

VERSION: str
BYTES_PER_ITEM: int
BYTES_PER_LABEL: int

class Plan:
    def __new__(
        cls,
        name: str,
        scores: Sequence[_Tensor],
        batch: Sequence[_Tensor | None],
        options: dict[str, Any],
        with_gradient: bool,
    ) -> Plan: ...
    @property
    def outputs(self) -> list[tuple[str, list[int]]]: ...
    @property
    def workspace_bytes(self) -> int: ...
    def forward(self, outputs: Sequence[int], workspace: int, runner: int, validate: bool) -> None: ...
    def backward(
        self,
        scores: Sequence[_Tensor],
        upstreams: Sequence[_Tensor],
        gradients: Sequence[_Tensor],
        workspace: int,
        runner: int,
    ) -> None: ...

def rnnt_bytes_per_node(dtype: str, lattice: bool, beta: bool, row_sums: bool) -> int: ...
def check_inplace(tensor: _Tensor) -> None: ...
def simd_level() -> str: ...
def cuda_device_count() -> int: ...
def add_library_folder(folder: str) -> None: ...
def compile_kernels(architecture: int) -> int: ...

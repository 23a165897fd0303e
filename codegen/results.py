"""The classes that hold several outputs."""

from alignkit._specs import SPECS, Spec

from codegen.signatures import docstring, listed, record_fields

_HEAD = '''"""The results of every front end. Their integers are int64, or JAX's default integer."""

from dataclasses import dataclass
from typing import Generic, TypeVar

__all__ = {names}

Array = TypeVar("Array")
'''


def records() -> dict[str, list[Spec]]:
    """The specs that return each record."""
    found: dict[str, list[Spec]] = {}
    for spec in SPECS.values():
        if spec.record:
            found.setdefault(spec.record["name"], []).append(spec)
    return found


def summary(specs: list[Spec]) -> str:
    assert specs[0].record
    return f"{specs[0].record['doc']}\n\nIt comes from {listed([f'`{each.name}`' for each in specs])}."


def _class(name: str, specs: list[Spec]) -> str:
    fields = record_fields(specs[0])
    doc = docstring(summary(specs), {"Attributes": [f"{each.name}: {each.doc}" for each in fields]})
    # A loss has all of its record or none of it.
    lines = [
        f"    {each.name}: Array{' | None = None' * bool(each.on_request and not specs[0].is_loss)}\n"
        for each in fields
    ]
    return f"@dataclass(frozen=True, eq=False)\nclass {name}(Generic[Array]):\n{doc}\n{''.join(lines)}"


def module() -> str:
    return "\n".join([_HEAD.format(names=sorted(records())), *(_class(*each) for each in records().items())])

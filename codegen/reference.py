"""The generated part of the API reference."""

import textwrap
from collections import Counter
from collections.abc import Iterable

from alignkit._specs import SPECS, Spec

from codegen import results
from codegen.front_ends import TORCH
from codegen.signatures import parameters, record_fields, returns

# An argument that means the same in this many functions is described once.
_COMMON_FROM = 3


def _table(title: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = [f"| `{name}` | {doc} |" for name, doc in rows]
    return "\n".join([f"| {title} | Meaning |", "|---|---|", *lines]) if lines else ""


def _function(spec: Spec, common: list[tuple[str, str]]) -> list[str]:
    given = parameters(spec, TORCH)
    texts = [f"{each.name}={each.default}" if each.default else each.name for each in given]
    texts.insert([each.is_keyword for each in given].index(True), "*")
    signature = textwrap.fill(f"{spec.name}({', '.join(texts)})", 120, subsequent_indent=" " * (len(spec.name) + 1))
    own = [(each.name, each.doc) for each in given if (each.name, each.doc) not in common]
    result = f"**Returns.** {' '.join(returns(spec))}"
    return [f"### `{spec.name}`", f"```text\n{signature}\n```", spec.doc, _table("Argument", own), result]


def page() -> str:
    counts = Counter((each.name, each.doc) for spec in SPECS.values() for each in parameters(spec, TORCH))
    commonest = {name: doc for (name, doc), _ in reversed(counts.most_common())}
    common = [(name, doc) for (name, doc), count in counts.items() if count >= _COMMON_FROM and commonest[name] == doc]
    blocks = ["## Common arguments", "These mean the same wherever a function does not say otherwise."]
    blocks += [_table("Argument", common), "## Functions"]
    for spec in SPECS.values():
        blocks += _function(spec, common)
    blocks.append("## Results")
    for name, specs in results.records().items():
        fields = [(each.name, each.doc) for each in record_fields(specs[0])]
        blocks += [f"### `{name}`", results.summary(specs).replace("\n\n", " "), _table("Field", fields)]
    return "\n\n".join(filter(None, blocks)) + "\n"

"""Which files are generated, and whether they are current."""

import ast
from pathlib import Path

from codegen import functions, reference, results
from codegen.front_ends import FRONT_ENDS

ROOT = Path(__file__).resolve().parent.parent
COMMAND = "python3 dev.py generate"


def generated_files() -> dict[Path, str]:
    """Each file's text. That of Python is not yet formatted."""
    modules = {"__init__": '"""The functions and the results of every front end."""\n', "results": results.module()}
    modules |= {each.name: functions.module(each) for each in FRONT_ENDS}
    notice = f"Generated from the specs in crates/alignkit/src/ops by `{COMMAND}`. Do not edit."
    folder, page = ROOT / "python" / "alignkit" / "_generated", ROOT / "docs" / "api.md"
    written = page.read_text(encoding="utf-8").partition("<!-- Generated")[0]
    files = {folder / f"{name}.py": f"# {notice}\n{text}" for name, text in modules.items()}
    return files | {page: f"{written}<!-- {notice} -->\n\n{reference.page()}"}


def is_current(path: Path, text: str) -> bool:
    """Python is compared as syntax, so that no formatter is needed."""
    found = path.read_text(encoding="utf-8")
    return ast.dump(ast.parse(found)) == ast.dump(ast.parse(text)) if path.suffix == ".py" else found == text

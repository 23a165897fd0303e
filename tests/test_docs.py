"""The documentation's examples run, its signatures are the real ones, and its links lead somewhere."""

import inspect
import re

import pytest
from alignkit import torch as native
from support import ROOT, assert_signature_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS = {"jax.md": "jax", "migration.md": "transformers.loss.loss_ctc"}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_examples_run(page, request, monkeypatch):
    monkeypatch.chdir(ROOT)
    if page.name == "aligner.md":
        request.getfixturevalue("trained_model")
    pytest.importorskip(NEEDS.get(page.name, "numpy"))
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


@pytest.mark.parametrize("name", [name for name in native.__all__ if inspect.isfunction(getattr(native, name))])
def test_the_reference_has_each_signature(name):
    page, scope = (ROOT / "docs" / "api.md").read_text(), {}
    signature = re.search(rf"^\| `({name}\(.*?\))`", page, re.MULTILINE)[1]
    for short, arguments in reversed(re.findall(r"^\| `([A-Z]+)` \| `(.*)` \|", page, re.MULTILINE)):
        signature = signature.replace(short, arguments)
    exec(f"def {signature}: ...", scope)
    assert_signature_of(scope[name], getattr(native, name))


def test_links_lead_to_files():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([^):#]+)\)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []

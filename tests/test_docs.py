"""The documentation's examples run, and its links lead somewhere."""

import re

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", ["README.md", "docs/torch.md"])
def test_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})


def test_links_lead_to_files():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\(([^):#]+)\)", page.read_text())]
    assert links
    assert [link for link in links if not link.exists()] == []

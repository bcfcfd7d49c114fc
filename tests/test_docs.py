"""The examples in the README and the docs run, and the generated page is current."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, command, python

EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def named(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@named([page for page in PAGES if EXAMPLE.search(page.read_text())])
def test_the_examples_run_in_order(page, tmp_path, monkeypatch):
    if re.search(r"^import torch$", page.read_text(), re.MULTILINE):
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "__main__"}
    for language, code in EXAMPLE.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            done = subprocess.run(["bash", "-euo", "pipefail", "-c", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


@named(PAGES)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_rule_reference_is_current():
    assert (ROOT / "docs" / "rules.md").read_text() == command("rules", "--markdown")


@pytest.mark.parametrize(
    ("page", "script"), [("reference.md", "reference.py"), ("formats/operators.md", "vocabularies.py")]
)
def test_a_generated_page_is_current(page, script):
    assert (ROOT / "docs" / page).read_text() == python(ROOT / "docs" / script).stdout

"""The Python snippets of the README and the manual run as they stand, in order. Sketches are fenced `py`."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
#: The snippets of each page of each release, which every later release has to run. Never edit them.
RELEASED = sorted((ROOT / "tests").glob("manual_of_*_release/*.txt"))
#: These configure TensorFlow, which a process can do only once, so tests/tensorflow/ runs them.
NEED_A_PROCESS = {"devices", "tensorflow"}


def scripts(need_a_process):
    """The snippets of each page as one script, and those of a release that today's pages no longer hold."""
    found = {page.stem: "\n".join(SNIPPET.findall(page.read_text("utf-8"))) for page in PAGES}
    for file in RELEASED:
        if not found.get(file.stem, "").startswith(released := file.read_text("utf-8")):
            found[f"{file.stem} in {file.parent.name}"] = released
    return [
        pytest.param(text, id=name)
        for name, text in found.items()
        if text and (name.split()[0] in NEED_A_PROCESS) == need_a_process
    ]


def run_in(folder, text):
    script = folder / "snippets.py"
    script.write_text(text, "utf-8")
    runpy.run_path(str(script))


@pytest.mark.parametrize("text", scripts(need_a_process=False))
def test_snippets_run(text, tmp_path, monkeypatch):
    if "import torch" in text:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    run_in(tmp_path, text)


def test_the_architecture_shows_the_program_that_its_snippet_prints(tmp_path, capsys):
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    run_in(tmp_path, SNIPPET.search(page)[1])
    assert capsys.readouterr().out.startswith(re.search(r"```text\n(.*?)```", page, re.DOTALL)[1])


def prose_of(page):
    return SNIPPET.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", prose_of(page)):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (name, anchor)


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in prose_of(PAGES[0])
    ] == []

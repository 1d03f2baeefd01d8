"""Every Python example in the README and the docs runs. Docstrings run as doctests."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import fedjax_bandits as fb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def with_marks(page):
    """Only the README's examples are long runs."""
    return pytest.param(page, id=page.name, marks=[pytest.mark.optimised] * (page == PAGES[0]))


@pytest.mark.slow
@pytest.mark.parametrize("page", [with_marks(page) for page in PAGES if examples(page)])
def test_examples_run_and_none_of_their_runs_fails(page, tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    Path("page.py").write_text("\n".join(examples(page)))
    runpy.run_path("page.py")
    assert [
        text for text in (str(warning.message) for warning in recwarn) if "failed" in text
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_is_passed_over(page):
    assert len(examples(page)) == len(re.findall(r"``` *py", page.read_text(), re.IGNORECASE))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(("page", "base"), [("extending", "Federated"), ("gossip", "Peer")])
def test_a_new_algorithm_takes_under_40_lines(page, base):
    (example,) = [code for code in examples(ROOT / f"docs/{page}.md") if f"(fb.{base})" in code]
    assert "import fedjax_bandits as fb" in example
    assert len(example.splitlines()) < 40


@pytest.mark.slow
def test_the_reference_has_every_public_name(tmp_path):
    build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    html = "".join(page.read_text("utf-8") for page in tmp_path.glob("reference/*.html"))

    modules = [fb, fb.envs, fb.arrivals, fb.links, fb.graphs, fb.kernels, fb.bounds]
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    public -= {module.__name__ for module in modules}
    assert public - set(re.findall(r'<h2 id="([\w.]+)"', html)) == set()
    assert "<blockquote>" not in html  # what Markdown makes of a doctest that is not fenced

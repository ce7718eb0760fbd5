"""Every example in the docstrings and the manual runs, as it would for a reader."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

import lanework as lw

pytestmark = pytest.mark.follows_data

ROOT, PACKAGE = Path(__file__).parents[1], Path(lw.__file__).parent
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
README = ROOT / "README.md"
MANUAL = [README, *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if PYTHON_BLOCK.search(page.read_text("utf-8"))]
# `python -m benchmarks report` writes this page.
GENERATED = ROOT / "docs" / "performance.md"
MODULES = [
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(PACKAGE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]
# The pages speak of the reader's own matrix by this name.
MATRIX = "A.mtx", "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 2\n2 2 4\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LANEWORK_DEVICE", raising=False)


def run_examples(docstrings):
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS), []
    for docstring in docstrings:
        runner.run(docstring, out=report.append)
    assert not runner.failures, "".join(report)
    return runner.tries


@pytest.mark.parametrize("name", lw.__all__)
def test_a_public_name_is_documented_and_its_examples_run(name):
    public = getattr(lw, name)
    assert public.__doc__
    run_examples([doctest.DocTestParser().get_doctest(public.__doc__, {}, name, None, None)])


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_of_a_module_run(name):
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name.partition(".")[0] not in ("cupy", "cuda"):
            raise
        pytest.skip(f"{name} needs {error.name}")
    assert run_examples(doctest.DocTestFinder().find(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path):
    text, source = page.read_text("utf-8"), ""
    for block in PYTHON_BLOCK.finditer(text):
        # Blank lines stand for the prose, so that an error gives the page's line number.
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    (tmp_path / MATRIX[0]).write_text(MATRIX[1])
    script = tmp_path / f"{page.stem}_examples.py"
    script.write_text(source, "utf-8")
    assert runpy.run_path(str(script), run_name="__main__")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists() or target == GENERATED, path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in MANUAL[1:] if f"(docs/{page.name})" not in prose(README)] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 -m venv .*pytest.*", README.read_text("utf-8"), re.MULTILINE)
    assert f"({command})" in (ROOT / ".ci" / "run").read_text("utf-8").splitlines()

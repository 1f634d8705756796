"""The pages of benchmarks show what the scripts saved."""

import importlib.util
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[1] / "examples" / "benchmarks"


@pytest.fixture
def results():
    spec = importlib.util.spec_from_file_location("results", SCRIPTS / "results.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_the_pages_are_what_the_saved_figures_give(results):
    for path in results.PAGES:
        written = path.read_text("utf-8")
        assert written == results.page(path), "Run python examples/benchmarks/results.py"


def test_each_saved_table_stands_once_and_names_a_script(results):
    saved = sorted(path.stem for path in results.FOLDER.glob("*.csv"))
    written = "".join(path.read_text("utf-8") for path in results.PAGES)
    assert sorted(results.PLACE.findall(written)) == saved
    scripts = {row["command"].split()[0] for table in saved for row in results.load(table)}
    assert scripts <= {path.name for path in SCRIPTS.glob("*.py")}


def test_a_new_row_replaces_only_the_row_with_its_label(results, tmp_path, monkeypatch):
    path = tmp_path / "page.md"
    results.FOLDER, results.PAGES = tmp_path, [path]
    path.write_text("Before\n<!-- table: t -->\n<!-- end -->\nAfter\n")
    (tmp_path / "t.csv").write_text(
        "Data,Error,Time,command,processor,source\n"
        "a,1,9 s,old.py,slow,copied\n"
        "b,2,,old.py,slow,copied\n"
    )
    monkeypatch.setattr(sys, "argv", ["folder/new.py", "--scenes", "20"])
    results.save("t", {"Data": "a", "Error": "3,000"}, {"Data": "c", "Error": 0})
    page = path.read_text("utf-8")
    assert "| Data | Error |\n|---|---|\n| a | 3,000 |\n| b | 2 |\n| c | 0 |\n" in page
    assert "new.py --scenes 20" in page and "old.py  # slow" in page
    assert page.startswith("Before\n") and page.endswith("After\n")

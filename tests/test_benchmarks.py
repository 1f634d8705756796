"""The page of benchmarks shows what the scripts saved."""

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


def test_the_page_is_what_the_saved_figures_give(results):
    written = results.PAGE.read_text("utf-8")
    assert written == results.page(), "Run python examples/benchmarks/results.py"


def test_each_saved_table_stands_once_and_names_a_script(results):
    saved = sorted(path.stem for path in results.FOLDER.glob("*.csv"))
    assert sorted(results.PLACE.findall(results.PAGE.read_text("utf-8"))) == saved
    scripts = {row["command"].split()[0] for table in saved for row in results.load(table)}
    assert scripts <= {path.name for path in SCRIPTS.glob("*.py")}


def test_a_new_row_replaces_only_the_row_with_its_label(results, tmp_path, monkeypatch):
    results.FOLDER, results.PAGE = tmp_path, tmp_path / "page.md"
    results.PAGE.write_text("Before\n<!-- table: t -->\n<!-- end -->\nAfter\n")
    (tmp_path / "t.csv").write_text(
        "Data,Error,Time,command,processor,source\n"
        "a,1,9 s,old.py,slow,last release\n"
        "b,2,,old.py,slow,last release\n"
    )
    monkeypatch.setattr(sys, "argv", ["folder/new.py", "--scenes", "20"])
    results.save("t", {"Data": "a", "Error": "3,000"}, {"Data": "c", "Error": 0})
    page = results.PAGE.read_text("utf-8")
    assert "| Data | Error |\n|---|---|\n| a | 3,000 |\n| b † | 2 |\n| c | 0 |\n" in page
    assert "new.py --scenes 20" in page and "old.py  # slow" in page
    assert page.startswith("Before\n") and page.endswith("After\n")

"""The code in the manual, the tutorials and the examples runs."""

import os
import re
import runpy
import shutil
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import nbclient
import nbformat
import pandas as pd
import pytest
from jupyter_client import KernelManager

import scmdyn as sd

ROOT = Path(__file__).parents[1]
BLOCKS = {
    path.relative_to(ROOT).as_posix(): blocks
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (blocks := re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.S))
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", BLOCKS)
def test_page(page):
    shutil.copytree(ROOT / "examples", "examples")
    exec("\n".join(BLOCKS[page]), {"__name__": __name__})


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    """One Jupyter kernel for all tutorials, since its imports take longer than most of them."""
    manager = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
    inline_plots = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    manager.start_kernel(cwd=tmp_path_factory.mktemp("tutorials"), env=inline_plots)
    yield manager
    manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_tutorial(path, kernel):
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        cell.source = cell.metadata.get("reduced", cell.source)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    client = nbclient.NotebookClient(notebook, km=kernel, timeout=600)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
def test_pucks_weighs_a_real_puck(data_folder, monkeypatch, capsys):
    folder = data_folder / "real" / "collide-pucks"
    row = pd.read_csv(folder / "runs.csv").iloc[-1]
    monkeypatch.setattr(sys, "argv", ["pucks.py", str(folder / "tidy" / f"{row.run}.csv")])
    runpy.run_path(str(ROOT / "examples" / "pucks.py"), run_name="__main__")
    printed = capsys.readouterr().out
    middle, low, high = map(float, re.findall(r"\d\.\d+", printed)[:3])
    assert middle == pytest.approx(row.mass_1_kg, rel=0.1) and high < 1.15 * middle
    assert low < row.mass_1_kg < high or "not ok" in printed
    assert Path("output/pucks.png").stat().st_size > 10_000


def test_the_reference_lists_every_public_name():
    page = (ROOT / "docs/reference/api.md").read_text("utf-8")
    listed = re.findall(r"^::: scmdyn\.(\w+)$", page, re.M)
    assert sorted(listed) == sorted(sd.__all__)

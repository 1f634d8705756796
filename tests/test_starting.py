"""What a new process pays before its first answer."""

import subprocess
import sys
from pathlib import Path

from scenes import relay, three_balls

import scmdyn as sd

SECOND = """
import sys
from numba.core import event
import scmdyn
assert "torch" not in sys.modules
[getattr(scmdyn, name) for name in scmdyn.__all__ if name != "plot_tracks"]
assert not {"arviz", "av", "cvxpylayers", "dask", "matplotlib", "mujoco"} & set(sys.modules)
from scenes import relay, three_balls
with event.install_recorder("numba:compile") as compiled:
    scm = three_balls()
    scm.abduct(relay(scm), draws=100, seed=0).do(mass={1: 2.0}).predict()
assert not compiled.buffer, [each.data["dispatcher"] for _, each in compiled.buffer]
"""


def test_a_second_process_imports_little_and_compiles_nothing():
    scm = three_balls()
    scm.abduct(relay(scm), draws=100, seed=0).do(mass={1: 2.0}).predict()
    folders = [str(Path(__file__).parent), str(Path(sd.__file__).parents[1])]
    code = f"import sys; sys.path[:0] = {folders!r}" + SECOND
    subprocess.run([sys.executable, "-c", code], check=True)

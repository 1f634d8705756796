"""The CPU time of the demo in a new process, before and after its code has been compiled."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from results import save

DEMO = Path(__file__).resolve().parents[1] / "demo.py"


def demo_seconds(folder: str) -> float:
    before, cache = os.times(), {"NUMBA_CACHE_DIR": folder}
    subprocess.run([sys.executable, DEMO], cwd=folder, env=os.environ | cache, check=True)
    after = os.times()
    user = after.children_user - before.children_user
    return user + after.children_system - before.children_system


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        first, later = demo_seconds(folder), demo_seconds(folder)
    times = {"The first": first, "A later one": later, "Compiling": first - later}
    save("first_answer", *({"Run": run, "Time": f"{time:.0f} s"} for run, time in times.items()))

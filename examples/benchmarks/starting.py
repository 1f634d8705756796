"""The CPU time of `import scmdyn` beside that of `import pyro`, each in new processes."""

import subprocess
import sys

import numpy as np
from results import save

CODE = "import time; start = time.process_time(); {}; print(time.process_time() - start)"
LINES = ("import pyro", "import scmdyn", "from scmdyn import SCM")


def seconds(line: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", CODE.format(line)]))


if __name__ == "__main__":
    medians = np.median([[seconds(line) for line in LINES] for _ in range(3)], axis=0)
    for line, median in zip(LINES, medians, strict=True):
        save("starting", {"Statement": f"`{line}`", "Time": f"{median:.2f} s"})

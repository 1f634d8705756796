"""The CPU time of `import scmdyn` beside that of `import pyro`, each in new processes."""

import subprocess
import sys

import numpy as np

CODE = "import time; start = time.process_time(); import {}; print(time.process_time() - start)"


def seconds(module: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", CODE.format(module)]))


if __name__ == "__main__":
    peer, own = np.median([[seconds("pyro"), seconds("scmdyn")] for _ in range(5)], axis=0)
    print(f"import pyro: {peer:.2f} s; import scmdyn: {own:.2f} s; {own / peer:.2f} times")

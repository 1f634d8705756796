"""How long `read_tracks` takes on 20 markers at 100 Hz, beside a bare `pandas.read_csv`."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from results import save

import scmdyn as sd

MARKERS, RATE = 20, 100


def write(path: Path, frames: int, tidy: bool) -> np.ndarray:
    """A second of random positions in millimetres, over and over. Returns that second."""
    second = np.random.default_rng(0).normal(0, 500, (RATE, MARKERS, 3)).round(3)
    mark = "," if tidy else "\t"
    cells = [[mark.join(map(str, marker)) for marker in frame] for frame in second]
    with path.open("w") as file:
        if tidy:
            file.write("time,body,x (mm),y (mm),z (mm)\n")
        else:
            names = "\t".join(f"m{marker} {axis}" for marker in range(MARKERS) for axis in "XYZ")
            file.write(f"NO_OF_FRAMES\t{frames}\nFREQUENCY\t{RATE}\nFrame\tTime\t{names}\n")
        for frame in range(frames):
            at, own = f"{frame / RATE:.2f}", cells[frame % RATE]
            if tidy:
                file.writelines(f"{at},{marker},{place}\n" for marker, place in enumerate(own))
            else:
                file.write("\t".join([str(frame + 1), at, *own]) + "\n")
    return second


def cpu_time(function: Callable[..., object], *arguments: object, **options: object) -> float:
    """The least of three."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.txt"
        for name, tidy in (("Qualisys", False), ("Plain table", True)):
            write(path, 360 * RATE, tidy)
            short = cpu_time(sd.read_tracks, path)
            second = write(path, 3600 * RATE, tidy)
            long = cpu_time(sd.read_tracks, path)
            bare = cpu_time(pd.read_csv, path, **({} if tidy else {"sep": "\t", "skiprows": 2}))
            np.testing.assert_allclose(sd.read_tracks(path).position[-RATE:], second / 1000)
            row = {
                "Layout": name,
                "6 minutes": f"{short:.2f} s",
                "An hour": f"{long:.1f} s",
                "Its size": f"{path.stat().st_size / 1e6:.0f} MB",
                "`pandas.read_csv`, an hour": f"{bare:.1f} s",
            }
            save("reading", row)


if __name__ == "__main__":
    main()

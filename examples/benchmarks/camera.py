"""From real footage and raw marker files to tracks, and on to weighed masses.

Needs SCMDYN_DATA. `--overlays FOLDER` saves each clip's tracks on its frames.
"""

import argparse
import os
import sys
import warnings
from math import log
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import av
import cv2
import numpy as np
import pandas as pd
import pyro.distributions as dist
from results import save

import scmdyn as sd

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from footage import Thing, backdrop, bouncing, pictures, truth, write

REAL = Path(os.environ["SCMDYN_DATA"]) / "real"
CLIPS = {
    "toss.mp4": {"start": {"ball": (131, 208)}, "frame": 2},
    "cups": {"start": {"cup 3": (204, 35), "cup 7": (252, 36)}, "fps": 1 / 0.099},
    "air_table.mp4": {"start": {0: (47, 158), 1: (163, 55)}},
    "pendulum.mp4": {"start": {"bob": (119, 220)}},
    "carom.mp4": {"start": {"striker": (7, 65), "coin": (128, 107)}, "fps": 240},
    "bounce_sideways.mp4": {"start": {"ball": (318, 366)}, "frame": 31},
    "magnets.ogv": {"start": {"moving": (281, 84), "fixed": (221, 203)}, "frame": 4},
}


def clips(given: argparse.Namespace) -> None:
    sd.track_video(REAL / "video" / "toss.mp4", **CLIPS["toss.mp4"])  # imports are not timed
    for name, options in CLIPS.items():
        start = process_time()
        tracks = sd.track_video(REAL / "video" / name, **options)
        seconds, seen = process_time() - start, tracks.position.notnull().all("axis").sum("time")
        row = {"Clip": name, "Frames": tracks.sizes["time"]}
        row["In which each body is seen"] = ", ".join(map(str, seen.values))
        row["Processor time"] = f"{seconds:.1f} s"
        if (marked := REAL / "video" / f"{Path(name).stem}_track.csv").exists():
            apart = np.concatenate(
                [_apart(tracks, *own) for own in pd.read_csv(marked).groupby("body")]
            )
            row["From Tracker's points"] = f"{np.median(apart):.2f} px, {apart.max():.2f} at most"
        save("camera_clips", row)
        if given.overlays:
            sd.plot_tracks(tracks).savefig(given.overlays / f"{Path(name).stem}.png")


def _apart(tracks, body: str, marked: pd.DataFrame) -> np.ndarray:
    """The distances from the points that the clip's author marked, after a constant offset."""
    apart = (
        tracks.position.sel(body=body).values[marked.frame] * (1, -1) - marked[["x", "y"]].values
    )
    return np.linalg.norm(apart - np.median(apart, axis=0), axis=1)


def drawn(given: argparse.Namespace) -> None:
    """Discs that look alike collide in H.264 clips of 640 by 480. The peer matches templates."""
    size, radius, moments, rows = (640, 480), 16, np.arange(150), {}
    for seed in range(100, 100 + given.clips):
        paths = bouncing(3, radius, 14, len(moments), size, seed)
        things = [Thing(path, radius, shaded=True) for path in paths]
        start = {body: np.round(path(0)) for body, path in enumerate(paths)}
        with TemporaryDirectory() as folder:
            frames = pictures(things, moments, backdrop(size, seed=seed), seed=seed)
            path = write(Path(folder) / "clip.mp4", frames)
            for name, tracker in (("`track_video`", _ours), ("OpenCV's `matchTemplate`", _matched)):
                begun = process_time()
                position = tracker(path, start, radius)
                rate = len(moments) / (process_time() - begun)
                error = np.linalg.norm(position - truth(things, moments), axis=-1)
                rows.setdefault(name, []).append((error, rate))
    for name, own in rows.items():
        errors, rates = map(np.array, zip(*own, strict=True))
        row = {
            "Tracker": name,
            "Clips": len(errors),
            "Median error": f"{np.nanmedian(errors):.2f} px",
        }
        row["Clips with a body in a wrong place"] = int(
            (errors > radius / 2).any(axis=(1, 2)).sum()
        )
        row["Not seen"] = f"{np.isnan(errors).mean():.1%}"
        save("camera_drawn", row | {"Frames a second": f"{np.median(rates):.0f}"})


def _ours(path: Path, start: dict, radius: int) -> np.ndarray:
    return sd.track_video(path, start).position.values


def _matched(path: Path, start: dict, radius: int) -> np.ndarray:
    """Each body's first patch, matched to the nearest pixel within two radii of its last place."""
    half, reach, found = radius + 2, 2 * radius, []
    places, patches, border = np.array(list(start.values()), int), [], half + reach

    def around(picture, place, size):
        column, row = place + border
        return picture[row - size : row + size + 1, column - size : column + size + 1]

    with av.open(str(path)) as video:
        for frame in video.decode(video=0):
            pixels = frame.to_ndarray(format="rgb24")
            picture = cv2.copyMakeBorder(pixels, *[border] * 4, cv2.BORDER_REPLICATE)
            patches = patches or [around(picture, place, half) for place in places]
            for place, patch in zip(places, patches, strict=True):
                scores = cv2.matchTemplate(around(picture, place, border), patch, cv2.TM_SQDIFF)
                place += np.array(cv2.minMaxLoc(scores)[2]) - reach
                np.clip(place, 0, (frame.width - 1, frame.height - 1), out=place)
            found.append(places * (1, -1))
    return np.array(found, float)


def air_table(given: argparse.Namespace) -> None:
    tracks = sd.track_video(REAL / "video" / "air_table.mp4", {0: (47, 158), 1: (163, 55)})
    mass, radius = [1.0, dist.LogNormal(0, 1)], dist.LogNormal(log(25), 0.2)
    world = sd.systems.bouncing_balls(2, radius=radius, mass=mass, box=None).abduct(tracks, seed=0)
    _weigh("air_table.mp4", "1.186", world)
    if given.overlays:
        film = world.do(mass={1: sd.scale(3)}).predict().animate(over=tracks)
        film.save(given.overlays / "air_table.gif")


def markers(given: argparse.Namespace) -> None:
    """The source does not say which puck has which of the two masses."""
    mass, radius = [1.0, dist.LogNormal(0, 1)], dist.LogNormal(log(0.025), 0.05)
    scm = sd.systems.bouncing_balls(
        2, radius=radius, mass=mass, friction=dist.Uniform(0, 1), inertia=0.5, box=None
    )
    for file in sorted((REAL / "more-pucks" / "whole").glob("*.tsv")):
        run = sd.from_markers(sd.read_tracks(file, axes=("x", "y")), centre="circle")
        _weigh(file.name, "0.981 or 1.019", scm.abduct(run, seed=0))


def _weigh(name: str, weighed: str, world: sd.World) -> None:
    low, middle, high = world.posterior.mass.sel(body=1).quantile([0.05, 0.5, 0.95]).values
    spells = world.diagnostics.unexplained.sort_values("start")
    row = {"Recording": name, "Weighed ratio": weighed}
    row["Inferred, with its 90% interval"] = f"{middle:.3f} ({low:.3f} to {high:.3f})"
    row["Unexplained spells"] = len(spells)
    row["The first"] = "".join(f"{s.start:.2f} to {s.end:.2f} s" for s in spells[:1].itertuples())
    print(world.diagnostics)
    save("camera_masses", row | {"Flagged": "no" if world.diagnostics.ok else "yes"})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (clips, drawn, air_table, markers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--clips", type=int, default=20, help="that are drawn")
    parser.add_argument("--overlays", type=Path)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    cv2.setNumThreads(1)
    for part in given.parts:
        parts[part](given)

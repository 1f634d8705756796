"""Long and untidy real recordings: billiards, pucks that stick, five pucks, a double pendulum.

Needs SCMDYN_DATA. Times are processor time, in MuJoCo rollouts of the standard scene.
"""

import argparse
import os
import warnings
from itertools import combinations, product
from math import log
from pathlib import Path
from time import process_time

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
from double_pendulum import joints, pendulum
from results import save
from standard import mujoco_unit

import scmdyn as sd

REAL = Path(os.environ["SCMDYN_DATA"]) / "real"


def billiard_table() -> sd.SCM:
    """Textbook laws, with broad priors. The balls are alike."""
    sliding = sd.Shared("sliding", dist.LogNormal(log(0.2), 0.3))
    rolling = sd.Shared("rolling", dist.LogNormal(log(0.008), 0.5))
    balls = sd.Contact(sd.Shared("bounce", dist.Uniform(0.8, 1.0)), friction=0.05)
    grip = sd.Shared("grip", dist.Uniform(0.05, 0.4))
    cushion = sd.Contact(sd.Shared("cushion", dist.Uniform(0.5, 1.0)), friction=grip)
    walls = {
        "left": sd.Wall((0.0, 0.0), (1.0, 0.0)),
        "right": sd.Wall((2.84, 0.0), (-1.0, 0.0)),
        "near": sd.Wall((0.0, 0.0), (0.0, 1.0)),
        "far": sd.Wall((0.0, 1.42), (0.0, -1.0)),
    }
    graph, bodies = nx.Graph(), (1, 2, 3)
    graph.add_nodes_from(
        bodies, part=(sd.Ball(0.03075, 0.21, inertia=0.4), sd.Table(sliding, rolling))
    )
    graph.add_nodes_from((name, {"part": wall}) for name, wall in walls.items())
    graph.add_edges_from(combinations(bodies, 2), part=balls)
    graph.add_edges_from(product(bodies, walls), part=cushion)
    return sd.SCM(graph)


def billiards(chosen: slice, unit: float) -> None:
    """See 2 s of a shot, and forecast the next 2 s of the balls that move in them."""
    scm, shots, rows = billiard_table(), pd.read_csv(REAL / "billiards" / "shots.csv"), []
    for number in shots.shot.unique()[chosen]:
        shot = sd.read_tracks(shots[shots.shot == number].drop(columns="shot"))
        later = shot.position.sel(time=slice(2.01, 4.0))
        start = process_time()
        world = scm.abduct(shot.sel(time=slice(0, 2.0)), seed=0)
        forecast = world.predict(later.time.values, noise=True)
        seconds, band = process_time() - start, forecast.band().position
        moves = (later.max("time") - later.min("time")).max("axis") > 0.01
        later = later.where(moves)
        miss = np.sqrt(np.square(forecast.median.position - later).sum("axis", skipna=False))
        inside = ((band[0] <= later) & (later <= band[1])).where(later.notnull())
        rows.append((float(miss.mean()), float(inside.mean()), not world.diagnostics.ok, seconds))
    miss, inside, flagged, seconds = np.transpose(rows)
    result = f"Median error {100 * np.nanmedian(miss):.1f} cm, coverage {np.nanmean(inside):.2f}"
    _save("Billiards, 2 s ahead", result, flagged, seconds / unit)


def whole_shots(chosen: slice, unit: float) -> None:
    scm, shots, rows = billiard_table(), pd.read_csv(REAL / "billiards" / "shots.csv"), []
    for number in shots.shot.unique()[chosen]:
        shot, start = (
            sd.read_tracks(shots[shots.shot == number].drop(columns="shot")),
            process_time(),
        )
        flagged = not scm.abduct(shot, seed=0).diagnostics.ok
        rows.append((flagged, (process_time() - start) / unit))
    flagged, units = np.transpose(rows)
    _save("Billiards, whole shots", f"{units.max():,.0f} rollouts at most", flagged, units)


def sticking(chosen: slice, unit: float) -> None:
    """Weigh a puck from the way that the stuck pair circles, from 0.1 s after they meet."""
    folder, rows = REAL / "more-pucks" / "sticking", []
    for row in pd.read_csv(folder / "runs.csv")[chosen].itertuples():
        graph = nx.Graph()
        graph.add_node(0, part=sd.Ball(0.025, row.mass_0_kg))
        graph.add_node(1, part=sd.Ball(0.025, dist.LogNormal(log(row.mass_0_kg), 1.0)))
        graph.add_edge(0, 1, part=sd.Rod(dist.LogNormal(log(row.distance_m), 0.05)))
        run = sd.read_tracks(folder / f"{row.run}.csv").sel(
            time=slice(row.contact_time_s + 0.1, None)
        )
        start = process_time()
        world = sd.SCM(graph).abduct(run, seed=0)
        ratio = world.posterior.mass.sel(body=1) / row.mass_1_kg
        rows.append((*_interval(row.run, ratio), *_verdict(world, start, unit)))
    low, middle, high, flagged, units = np.transpose(rows)
    wrong = ((low > 1) | (high < 1)) & (flagged == 0)
    narrow = high - low < 0.1 * middle
    result = f"{wrong.sum()} are `ok` and wrong; {narrow.sum()} intervals are within ± 5%"
    _save("Pucks that stick", result, flagged, units)


def five_pucks(chosen: slice, unit: float) -> None:
    """Each centre marker is named for its puck's mass in grams. The heaviest is taken as known."""
    tracks = sd.read_tracks(REAL / "more-pucks" / "five_pucks.tsv").sel(axis=["x", "y"])
    masses = {b: float(b[1:-1].replace("_", ".")) for b in tracks.body.values if b.endswith("g")}
    bodies = sorted(masses, key=lambda body: -masses[body])
    rails = [
        ((-0.0385, 0.0), (1.0, -0.036)),
        ((0.6378, 0.0), (-1.0, 0.036)),
        ((0.0, 0.7821), (-0.035, -1.0)),
        ((0.0, 0.1038), (0.033, 1.0)),
    ]
    graph = nx.Graph()
    for body, radius in zip(bodies, (0.0395, 0.032, 0.025, 0.025, 0.025), strict=True):
        mass = masses[body] if body == bodies[0] else dist.LogNormal(log(60.0), 1.0)
        graph.add_node(body, part=sd.Ball(dist.LogNormal(log(radius), 0.1), mass, inertia=0.5))
    graph.add_nodes_from((index, {"part": sd.Wall(*rail)}) for index, rail in enumerate(rails))
    for kind, pairs in (("puck", combinations(bodies, 2)), ("rail", product(bodies, range(4)))):
        bounce, grip = (
            sd.Shared(f"{kind} {name}", dist.Uniform(0.0, 1.0)) for name in ("bounce", "grip")
        )
        graph.add_edges_from(pairs, part=sd.Contact(bounce, friction=grip))
    start = process_time()
    world = sd.SCM(graph).abduct(tracks.sel(body=bodies), seed=0)
    flagged, units = _verdict(world, start, unit)
    print(f"{len(world.diagnostics.unexplained)} unexplained spells")
    ratios = {body: world.posterior.mass.sel(body=body) / masses[body] for body in bodies[1:]}
    low, middle, high = np.transpose([_interval(*each) for each in ratios.items()])
    result = (
        f"Masses are {middle.min():.2f} to {middle.max():.2f} times the weighed ones; "
        f"{np.sum((low <= 1) & (high >= 1))} of {len(ratios)} intervals hold it"
    )
    _save("Five pucks", result, [flagged], [units])


def double_pendulum(chosen: slice, unit: float) -> None:
    rows, spells = [], 0
    for run in _swings()[chosen]:
        start = process_time()
        world = pendulum().abduct(run, seed=0)
        rows.append(_verdict(world, start, unit))
        spells += len(world.diagnostics.unexplained)
    _save("Double pendulum", f"{spells} unexplained spells", *np.transpose(rows))


def pendulum_ahead(chosen: slice, unit: float) -> None:
    """See 2 s, and forecast the next 2 s. Each recording gives seven such windows."""
    rows = []
    for run, first in list(product(_swings(), range(0, 3200, 500)))[chosen]:
        later, start = run.position.isel(time=slice(first + 400, first + 800)), process_time()
        world = pendulum().abduct(run.isel(time=slice(first, first + 400)), draws=200, seed=0)
        forecast = world.predict(later.time.values, noise=True)
        low, high = forecast.band().position
        miss = np.sqrt(np.square(forecast.median.position - later).mean())
        inside, width = ((low <= later) & (later <= high)).mean(), (high - low).mean() / 2
        rows.append((float(miss), float(width), float(inside), *_verdict(world, start, unit)))
    miss, width, inside, flagged, units = np.transpose(rows)
    result = (
        f"Median error {1000 * np.median(miss):.1f} mm, half-width {1000 * np.median(width):.1f} "
        f"mm, coverage {inside.mean():.2f}"
    )
    _save("Double pendulum, 2 s ahead", result, flagged, units)


def _swings() -> list:
    tables = [pd.read_csv(REAL / "pendulum-multiarm" / f"double_{n}.csv") for n in (1, 2, 3)]
    return [
        sd.trajectory(joints(own[["theta1", "theta2"]].values), own.time, bodies=["elbow", "tip"])
        for own in tables
    ]


def _interval(name: str, ratio) -> np.ndarray:
    low, middle, high = quantiles = ratio.quantile([0.05, 0.5, 0.95]).values
    print(f"{name}: {middle:.3f} of the weighed mass ({low:.3f} to {high:.3f})")
    return quantiles


def _verdict(world: sd.World, start: float, unit: float) -> tuple[bool, float]:
    """Whether the world is flagged, and its cost in units."""
    return not world.diagnostics.ok, (process_time() - start) / unit


def _save(recording: str, result: str, flagged, units) -> None:
    row = {
        "Recording": recording,
        "Runs": len(flagged),
        "Result": result,
        "Flagged": int(np.sum(flagged)),
        "MuJoCo rollouts": f"{np.median(units):,.0f}",
    }
    save("recordings", row)


if __name__ == "__main__":
    each = billiards, whole_shots, sticking, five_pucks, double_pendulum, pendulum_ahead
    parts = {part.__name__: part for part in each}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    for part in given.parts:
        parts[part](slice(given.first, given.first + given.count), mujoco_unit())

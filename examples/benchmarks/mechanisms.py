"""Boxes in a plane against pymunk, real pucks that stick, and a ball that rolls round a loop.

Times are processor time, in MuJoCo rollouts of the standard scene. `sticking` needs SCMDYN_DATA.
"""

import argparse
import os
import warnings
from itertools import product
from math import log
from pathlib import Path
from time import process_time

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import xarray as xr
from results import save
from standard import coverage, mujoco_unit

import scmdyn as sd

G, NOISE, SIDES = 9.81, 0.002, (0.2, 0.12)
TIME, STEP = np.arange(100) * 0.01, 0.001  # the frames, and pymunk's step
BALL, FINGER = 0.05, 0.02  # radii
FEET = 4  # pymunk's box stands on this many by this many points, each with Coulomb's friction
LABELS = {
    "struck": ("A struck box, from pymunk", "The box's mass"),
    "pushed": ("A pushed box, from pymunk", "The finger's friction"),
    "loop": ("A ball in a loop", "Its inertia"),
    "sticking": ("Real pucks that stick", "A puck's mass"),
}


def scm_of(nodes: dict, contact: sd.Contact, **attributes) -> sd.SCM:
    graph = nx.Graph(**attributes)
    graph.add_nodes_from((name, {"part": part}) for name, part in nodes.items())
    graph.add_edge(*nodes, part=contact)
    return sd.SCM(graph)


def pymunk_run(ball, box, radius: float, bounce: float, grip: float, time, *more) -> xr.Dataset:
    import pymunk

    space, frames = pymunk.Space(), []
    space.collision_slop, space.iterations = 1e-4, 30
    shapes = pymunk.Circle(ball, radius), pymunk.Poly.create_box(box, SIDES)
    for shape in shapes:  # pymunk multiplies the two shapes' values
        shape.elasticity, shape.friction = np.sqrt([bounce, grip])
    space.add(ball, box, *shapes, *(make(space) for make in more))
    for _ in time:
        frames.append([(*body.position, body.angle) for body in (ball, box)])
        for _ in range(round(time[1] / STEP)):
            space.step(STEP)
    poses = np.array(frames)
    return sd.trajectory(poses[..., :2], time, angle=poses[..., 2], bodies=["ball", "box"])


def measured(run: xr.Dataset, rng: np.random.Generator) -> xr.Dataset:
    """An angle is as noisy as a mark at the distance `BALL` would make it."""
    position = run.position + NOISE * rng.standard_normal(run.position.shape)
    return run.assign(
        position=position, angle=run.angle + NOISE / BALL * rng.standard_normal(run.angle.shape)
    )


def struck(seed: int) -> dict:
    """A ball strikes a box at rest. What if the box had been twice as heavy?"""
    import pymunk

    rng = np.random.default_rng(seed)
    mass, bounce, grip = rng.lognormal(log(2), 0.5), rng.uniform(0.3, 0.9), rng.uniform(0, 0.5)
    aim, angle, speed = rng.uniform(-0.09, 0.09), rng.uniform(0, np.pi), rng.uniform(0.8, 1.5)

    def run(mass: float) -> xr.Dataset:
        ball = pymunk.Body(1.0, pymunk.moment_for_circle(1.0, 0, BALL))
        box = pymunk.Body(mass, pymunk.moment_for_box(mass, SIDES))
        ball.position, ball.velocity, box.angle = (-0.5, aim), (speed, 0), angle
        return pymunk_run(ball, box, BALL, bounce, grip, TIME)

    nodes = {
        "ball": sd.Ball(BALL, 1.0, inertia=0.5),
        "box": sd.Box(SIDES, dist.LogNormal(log(2), 0.5)),
    }
    scm = scm_of(nodes, sd.Contact(dist.Uniform(0.3, 0.9), dist.Uniform(0, 0.5)))
    world, scores = query(scm, measured(run(mass), rng), run(2 * mass), mass={"box": sd.scale(2)})
    return scores | recovered(world.posterior.mass.sel(body="box"), mass)


def pushed(seed: int) -> dict:
    """A finger pushes a box over a table. What if it had come 2 cm further to the left?"""
    import pymunk

    rng, time = np.random.default_rng(seed), 2 * TIME
    sliding, grip = rng.lognormal(log(0.3), 0.3), rng.uniform(0.1, 0.8)
    aim, angle, speed = rng.uniform(-0.05, 0.03), rng.uniform(0, np.pi), rng.uniform(0.12, 0.25)

    def run(aim: float) -> xr.Dataset:
        finger = pymunk.Body(body_type=pymunk.Body.KINEMATIC)
        box = pymunk.Body(1.0, pymunk.moment_for_box(1.0, SIDES))
        finger.position, finger.velocity, box.angle = (-0.15, aim), (speed, 0), angle

        def foot(place: np.ndarray):
            def make(space):
                joint = pymunk.PivotJoint(space.static_body, box, (0, 0), tuple(place * SIDES))
                joint.max_bias, joint.max_force = 0, sliding * G / FEET**2
                return joint

            return make

        places = (np.array(list(product(range(FEET), repeat=2))) + 0.5) / FEET - 0.5
        whole = pymunk_run(finger, box, FINGER, 0.0, grip, time, *map(foot, places))
        return whole.sel(body=["box"])

    nodes = {
        "box": (sd.Box(SIDES, 1.0), sd.Table(dist.LogNormal(log(0.3), 0.3))),
        "finger": sd.Driven(([0, 2], [(-0.15, aim), (2 * speed - 0.15, aim)]), FINGER),
    }
    scm = scm_of(nodes, sd.Contact(0.0, dist.Uniform(0.1, 0.8)))
    change = {"driven_offset": sd.shift((0, 0.02))}
    world, scores = query(scm, measured(run(aim), rng), run(aim + 0.02), **change)
    return scores | recovered(world.posterior.friction, grip)


def loop(seed: int) -> dict:
    """A ball rolls down a ramp into a loop, from the engine itself. What if it had been solid?"""
    rng, around = np.random.default_rng(seed), np.radians(np.arange(-45, 226, 5))
    circle = 0.2 * np.column_stack([np.sin(around), 1 - np.cos(around)])
    ramp = circle[0] + np.linspace(0.8, 0, 40, endpoint=False)[:, None] * (-1, 1)
    nodes = {
        "ball": sd.Ball(0.02, 0.1, inertia=dist.Uniform(0.4, 0.67)),
        "track": sd.Curve(np.concatenate([ramp, circle])),
    }
    scm = scm_of(nodes, sd.Contact(0.3, 1.0), gravity=(0, -G))
    height = rng.uniform(0.35, 0.75)
    start = {"position": [(circle[0].sum() + 0.02 * np.sqrt(2) - height, height)], "velocity": 0}
    run = scm.simulate(TIME, noise=NOISE, seed=seed, **start)
    truth = scm.simulate(TIME, inertia=0.4, **start)
    world, scores = query(scm, run[["position"]], truth, inertia=0.4)
    return scores | recovered(world.posterior.inertia, run.inertia.item())


def query(scm: sd.SCM, run: xr.Dataset, truth: xr.Dataset, **change) -> tuple[sd.World, dict]:
    start = process_time()
    world = scm.abduct(run, seed=0)
    abduction = process_time() - start
    draws = world.do(**change).predict().draws
    scores = {"abduction": abduction, "query": process_time() - start}
    scores["coverage"] = coverage(draws.position.values, truth.position.values)
    if "angle" in run:
        scores["of angles"] = coverage(draws.angle.values, truth.angle.values)
    miss = np.linalg.norm(draws.position.median("draw")[-1] - truth.position[-1], axis=-1).mean()
    return world, scores | {"last miss": miss, "flagged": not world.diagnostics.ok}


def recovered(draws: xr.DataArray, truth: float) -> dict:
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95])
    return {"error": abs(middle / truth - 1), "inside": low <= truth <= high}


def sticking(index: int) -> dict:
    """Weigh a puck from a whole recording. Each radius is half of the stuck pair's distance."""
    folder = Path(os.environ["SCMDYN_DATA"]) / "real" / "more-pucks" / "sticking"
    row = pd.read_csv(folder / "runs.csv").iloc[index]
    masses = row.mass_0_kg, dist.LogNormal(log(row.mass_0_kg), 1.0)
    radius = dist.LogNormal(log(row.distance_m / 2), 0.05)
    nodes = {puck: sd.Ball(radius, mass, inertia=0.5) for puck, mass in enumerate(masses)}
    run, start = sd.read_tracks(folder / f"{row.run}.csv"), process_time()
    world = scm_of(nodes, sd.Contact(0.0, stick=True)).abduct(run, seed=0)
    scores = {"abduction": process_time() - start, "flagged": not world.diagnostics.ok}
    return scores | recovered(world.posterior.mass.sel(body=1), row.mass_1_kg)


if __name__ == "__main__":
    kinds = {kind.__name__: kind for kind in (struck, pushed, loop, sticking)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=kinds)
    parser.add_argument("--first", type=int, default=0, help="the seed of the first scene")
    parser.add_argument("--scenes", type=int, default=100)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    unit = mujoco_unit()
    for name in given.kinds:
        seeds, rows = range(given.first, given.first + given.scenes), []
        for seed in range(7) if name == "sticking" else seeds:
            rows.append(kinds[name](seed))
            print(name, seed, *(f"{k} {v:.3g}" for k, v in rows[-1].items()), flush=True)
        table = pd.DataFrame(rows).astype(float)
        scene, unknown = LABELS[name]
        row = {"Scene": scene, "Runs": len(table)}
        if "coverage" in table:
            row["Coverage of 90%"] = f"{table['coverage'].mean():.2f}"
            row["Last miss, median"] = f"{1000 * table['last miss'].median():.1f} mm"
        row |= {
            "Unknown": unknown,
            "Its error, median": f"{table['error'].median():.1%}",
            "Inside its 90% interval": int(table["inside"].sum()),
            "Flagged": int(table["flagged"].sum()),
            "Abduction, units": f"{table['abduction'].median() / unit:,.0f}",
        }
        if "query" in table:
            row["Query, units"] = f"{table['query'].median() / unit:,.0f}"
        save("mechanisms", row)

"""Which pairs of bodies have a spring, or a charge's force, between them, and how strong is it?

SciPy integrates the runs. The peer regresses smoothed accelerations on each pair's force, and keeps
the pairs whose strength is three standard errors from zero.
"""

import argparse
import warnings
from itertools import combinations
from time import process_time

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
from results import save
from scipy.integrate import solve_ivp
from standard import coverage, mujoco_unit

import scmdyn as sd

TIME, NOISE, PLACES, SPEEDS = np.arange(50) * 0.04, 0.005, 0.5, 0.5
LENGTH, CORE, SPREAD, CHARGE = 0.3, 0.1, 0.5, 0.3
SURE = 0.95
SMOOTHED, SIGNIFICANT = 9, 3.0  # the peer's frames in a window, and standard errors


def spring(apart):
    return apart * (LENGTH / (apart**2).sum(-1)[..., None] ** 0.5 - 1)


def coulomb(apart):
    return apart / ((apart**2).sum(-1)[..., None] + CORE**2) ** 1.5


def charges(state, strength):
    return strength * coulomb(state.position - state.other.position)


KINDS = {
    "springs": (spring, sd.Spring(dist.LogNormal(0.0, SPREAD), LENGTH), "spring_stiffness"),
    "charges": (
        coulomb,
        sd.Force(charges, parameters={"strength": dist.Normal(0.0, CHARGE)}),
        "force_strength",
    ),
}


def unit_forces(law, position: np.ndarray) -> np.ndarray:
    """`[..., body, axis, pair]`, for `position[..., body, axis]`."""
    a, b = np.triu_indices(position.shape[-2], 1)
    signs = np.eye(position.shape[-2])[a] - np.eye(position.shape[-2])[b]
    return np.einsum("pb,...pa->...bap", signs, law(position[..., a, :] - position[..., b, :]))


def integrated(law, strengths: np.ndarray, start: np.ndarray) -> np.ndarray:
    def rate(_, flat):
        position, velocity = flat.reshape(start.shape)
        return np.ravel([velocity, unit_forces(law, position) @ strengths])

    found = solve_ivp(rate, TIME[[0, -1]], start.ravel(), "DOP853", TIME, rtol=1e-9, atol=1e-9)
    return found.y.T.reshape(len(TIME), *start.shape)[:, 0]


def regressed(law, seen: np.ndarray) -> np.ndarray:
    """The forces pass through the filter that the accelerations do, so fast ones cause no bias."""
    kernel = np.hanning(SMOOTHED + 2)[1:-1]

    def filtered(series):
        return np.lib.stride_tricks.sliding_window_view(series, SMOOTHED, axis=0) @ kernel

    accelerations = filtered(np.diff(seen, 2, axis=0) / TIME[1] ** 2).ravel()
    forces = filtered(unit_forces(law, seen[1:-1])).reshape(len(accelerations), -1)
    strengths, (squares,), *_ = np.linalg.lstsq(forces, accelerations)
    variances = np.linalg.inv(forces.T @ forces).diagonal() * squares / len(accelerations)
    return np.abs(strengths) > SIGNIFICANT * np.sqrt(variances)


def declared(kind: str, bodies: int) -> sd.SCM:
    graph = nx.Graph()
    graph.add_nodes_from(range(bodies), part=sd.Ball(0.05, 1.0))
    graph.add_edges_from(combinations(range(bodies), 2), part=sd.Maybe(KINDS[kind][1]))
    return sd.SCM(graph)


def scores(scm: sd.SCM, kind: str, bodies: int, seed: int) -> dict:
    rng, (law, _, name) = np.random.default_rng([seed, bodies]), KINDS[kind]
    normals = rng.standard_normal(bodies * (bodies - 1) // 2)
    exists = rng.random(len(normals)) < 0.5
    strengths = exists * (np.exp(SPREAD * normals) if kind == "springs" else CHARGE * normals)
    start = rng.normal(0, [[[PLACES]], [[SPEEDS]]], (2, bodies, 2))
    seen = integrated(law, strengths, start) + NOISE * rng.standard_normal((len(TIME), bodies, 2))
    apart_from_first = np.triu_indices(bodies, 1)[0] > 0
    without = integrated(law, strengths * apart_from_first, start)[:, 1:]
    began = process_time()
    world = scm.abduct(sd.trajectory(seen, TIME), seed=seed)
    forecast = world.do(remove=[0]).predict()
    seconds, posterior = process_time() - began, world.posterior.stack(each=("chain", "draw"))
    chances = posterior.exists.mean("each").values
    right, sure = (chances > 0.5) == exists, np.maximum(chances, 1 - chances) >= SURE
    drawn = (posterior.exists * posterior[name]).values.T
    return {
        "right": right.mean(),
        "peer": np.mean(regressed(law, seen) == exists),
        "sure": sure.sum(),
        "wrong": np.sum(sure & ~right),
        "strengths": coverage(drawn[:, exists], strengths[exists]) if exists.any() else np.nan,
        "forecast": coverage(forecast.draws.position.values[:, :, 1:], without),
        "flagged": not world.diagnostics.ok,
        "units": seconds / mujoco_unit(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--bodies", type=int, default=5)
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--first", type=int, default=1000, help="the first scene's seed")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    scm, seeds = declared(given.kind, given.bodies), range(given.first, given.first + given.scenes)
    table = pd.DataFrame([scores(scm, given.kind, given.bodies, seed) for seed in seeds])
    row = {
        "Scene": f"{given.bodies} bodies, {given.kind}",
        "Scenes": len(table),
        "Edges right": f"{table.right.mean():.1%}",
        "By regression": f"{table.peer.mean():.1%}",
        "Sure and wrong": f"{table.wrong.sum()} of {table.sure.sum()}",
        "Coverage: strengths": f"{table.strengths.mean():.2f}",
        "Coverage: forecast": f"{table.forecast.mean():.2f}",
        "Flagged": table.flagged.sum(),
        "Units": f"{round(table.units.median(), -2):,.0f}",
    }
    save("hidden_edges", row)

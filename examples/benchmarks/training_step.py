"""Times one training step with the fast impulse solver and with the cvxpylayers layer.

A step is a forward and a backward pass over a window of frames, for 200 runs of five balls in a
box. The gradient is taken in every parameter of the scene.
"""

import argparse
from itertools import combinations
from time import process_time

import networkx as nx
import numpy as np
import torch
from results import save

import scmdyn as sd
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.graph.flatten import flatten

BALLS, BATCH, FRAME = 5, 200, 0.01


def box():
    graph = nx.Graph()
    for ball in range(BALLS):
        graph.add_node(ball, part=sd.Ball(radius=0.1, mass=0.1 * (1 + ball)))
    for name, corner, normal in [
        ("left", 0, (1, 0)),
        ("bottom", 0, (0, 1)),
        ("right", 1, (-1, 0)),
        ("top", 1, (0, -1)),
    ]:
        graph.add_node(name, part=sd.Wall(point=(corner, corner), normal=normal))
    graph.add_edges_from(list(combinations(graph, 2)), part=sd.Contact(0.9, friction=0.1))
    return flatten(graph, 2, "step")


def starts(rng):
    """Uniform places without overlap, and standard normal velocities."""
    places = rng.uniform(0.1, 0.9, (100 * BATCH, BALLS, 2))
    apart = np.linalg.norm(places[:, :, None] - places[:, None], axis=-1) + np.eye(BALLS)
    places = places[apart.min((1, 2)) > 0.2][:BATCH]
    return np.concatenate([places, rng.standard_normal(places.shape)], -1)


def step(engine, state, time):
    """The CPU time of one training step, and its gradient."""
    values = torch.tensor(engine.scene.known, requires_grad=True)
    began = process_time()
    states = engine.rollout(values.expand(BATCH, -1), torch.tensor(state), time)
    states.square().mean().backward()
    return process_time() - began, values.grad


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=4, help="frames in a window")
    time = FRAME * np.arange(parser.parse_args().frames + 1)
    torch.set_num_threads(1)
    scene, state = box(), starts(np.random.default_rng(0))
    engines = [DifferentiableEngine(scene, solver=name) for name in ("fast", "cvxpylayers")]
    hits = engines[0].advance(np.tile(scene.known, (BATCH, 1)), state, time).hits
    # The first step of each builds what it needs, and is not timed.
    gradient, reference = (step(engine, state, time)[1] for engine in engines)
    # The two take turns, so that a busy machine slows both alike.
    rounds = [
        (
            np.median([step(engines[0], state, time)[0] for _ in range(10)]),
            step(engines[1], state, time)[0],
        )
        for _ in range(5)
    ]
    fast, layer = np.median(rounds, axis=0)
    print(f"{len(time) - 1} frames, {hits.sum()} impacts in {hits.any(1).sum()} of {BATCH} runs")
    apart = f"{(gradient - reference).norm() / reference.norm():.1e}"
    save(
        "training_step",
        {
            "Solver": '`"fast"`',
            "Time": f"{1e3 * fast:,.0f} ms",
            "Relative difference of the gradients": apart,
        },
        {"Solver": '`"cvxpylayers"`', "Time": f"{1e3 * layer:,.0f} ms"},
    )


if __name__ == "__main__":
    main()

"""A force learned from confounded runs, with and without a causal prior, and used elsewhere.

A launcher gives each puck a velocity that is nearly proportional to its place, so in the training
runs speed and place go together. In the test runs they are drawn independently, over the same
ranges. There are two worlds: quadratic drag alone, and the same in a bowl of known stiffness.
"""

import argparse
import time

import networkx as nx
import numpy as np
import torch
from results import save, span

import scmdyn as sd

TIME, NOISE = np.arange(30) * 0.02, 0.002
DRAG = 0.6
WORLDS = {
    "drag alone": (0.0, [sd.CausalPrior("position", slope=0)]),
    "drag in a bowl": (
        1.5,
        [
            sd.CausalPrior("position", slope=-1.5),
            sd.CausalPrior("position[x]", on="y", slope=0),
            sd.CausalPrior("position[y]", on="x", slope=0),
        ],
    ),
}


def puck(force) -> sd.SCM:
    graph = nx.Graph(gravity=(0.0, 0.0))
    graph.add_node(0, part=(sd.Ball(0.05, 1.0), force))
    return sd.SCM(graph)


def true_world(stiffness: float) -> sd.SCM:
    def force(state):
        speed = torch.linalg.norm(state.velocity, dim=-1, keepdim=True)
        return -DRAG * speed * state.velocity - stiffness * state.position

    return puck(sd.Force(force))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    for name, (stiffness, priors) in WORLDS.items():
        truth, rows = true_world(stiffness), []
        for seed in range(arguments.seeds):
            rng = np.random.default_rng(seed)
            place = rng.uniform(-1, 1, (arguments.runs, 1, 2))
            launch = 1.5 * place + 0.05 * rng.standard_normal(place.shape)
            runs = truth.simulate(TIME, position=place, velocity=launch, noise=NOISE, seed=seed)
            place, other = rng.uniform(-1, 1, (2, 200, 1, 2))
            free = {"position": place, "velocity": 1.5 * other}
            exact, row = truth.simulate(TIME, **free).position, []
            for given in ([], priors):
                start = time.process_time()
                scm = puck(sd.NeuralForce(priors=given)).fit(runs[["position"]], seed=seed)
                spent = time.process_time() - start
                found = scm.simulate(TIME, **free, neural_deviation=0).position
                row += [float(np.sqrt(((found - exact) ** 2).mean())), spent]
            rows.append(row)
            print(
                f"{name}, seed {seed}: RMSE {row[0]:.4f} without ({row[1]:.1f} s), {row[2]:.4f} "
                f"with ({row[3]:.1f} s), ratio {row[2] / row[0]:.2f}",
                flush=True,
            )
        without, plain_time, with_, prior_time = np.mean(rows, axis=0)
        summary = {
            "True force": name,
            "Without a prior": f"{without:.4f}",
            "With one": f"{with_:.4f}",
            "Ratio": f"{with_ / without:.2f}",
            "By seed": span([guided / plain for plain, _, guided, _ in rows], ".2f"),
            "A fit, without and with": f"{plain_time:.1f} s, {prior_time:.1f} s",
        }
        save("causal_priors", summary)


if __name__ == "__main__":
    main()

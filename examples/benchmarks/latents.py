"""Scores for the latents that a NeuralForce learns, where the true factors are known.

Each puck has a linear drag and a charge of its own, and a steady field pushes on the charge. The
model knows of neither.
"""

import argparse
import time

import networkx as nx
import numpy as np
import pyro.distributions as dist
import torch
from results import save, span

import scmdyn as sd

TIME, NOISE = np.arange(30) * 0.03, 0.002
FACTORS = ["drag", "force_charge"]


def field(state, charge):
    return charge * torch.tensor([0.0, 1.0]) + 0 * state.position


def puck(force, drag=0.0) -> sd.SCM:
    graph = nx.Graph(gravity=(0.0, 0.0))
    graph.add_node(0, part=(sd.Ball(0.05, 1.0, drag=drag), force))
    return sd.SCM(graph)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    charged = sd.Force(field, parameters={"charge": dist.Uniform(-1.0, 1.0)})
    truth, start = puck(charged, dist.Uniform(0.2, 1.5)), {"position": [[0, 0]], "noise": NOISE}
    for latent in (1, 2, 4):
        rows = []
        for seed in range(parser.parse_args().seeds):
            runs = truth.simulate(TIME, **start, episodes=40, seed=seed)[["position"]]
            scm = puck(sd.NeuralForce(inputs=["velocity"], latent=latent))
            scm.fit(runs, pool=False, window=TIME[-1], seed=seed)
            began = time.process_time()
            scores = sd.score_latents(scm, truth, TIME, **start, seed=100 + seed)
            print(
                f"latent={latent}, seed {seed}: unconfoundedness "
                f"{scores.unconfoundedness.mean():.2f}, generativeness "
                f"{scores.generativeness.round(2).to_dict()}, dimensions "
                f"{scores.dimensions.tolist()}, fit error {scm.fitted.error:.4f}, "
                f"scored in {time.process_time() - began:.1f} s",
                flush=True,
            )
            rows.append((float(scores.unconfoundedness.mean()), *scores.generativeness[FACTORS]))
        headings = ("Unconfoundedness", "Generativeness for drag", "For charge")
        ranges = (span(each, ".2f") for each in np.transpose(rows))
        save("latents", {"Latents": latent} | dict(zip(headings, ranges, strict=True)))


if __name__ == "__main__":
    main()

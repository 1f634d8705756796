"""The standard scene with a force that the model lacks, and what a NeuralForce makes of it.

The truth adds quadratic drag and an off-centre attractor. Each training run has masses and a
restitution of its own. The counterfactuals are scored on fresh scenes.
"""

import argparse
import resource
import time
import warnings

import numpy as np
import torch
from standard import NOISE, QUESTION, TIME, coverage, standard_scm

import scmdyn as sd


def hidden_force(state):
    offset = state.position - torch.tensor([0.7, 0.35])
    pull = -0.4 * offset / (offset.square().sum(-1, keepdim=True) + 0.3**2) ** 1.5
    return state.mass * pull - 0.3 * state.velocity.norm(dim=-1, keepdim=True) * state.velocity


def standard_with(force) -> sd.SCM:
    graph = standard_scm().graph
    for ball in range(5):
        graph.nodes[ball]["part"] = graph.nodes[ball]["part"], force
    return sd.SCM(graph)


def questions(world: sd.SCM, count: int, seed: int):
    """Noisy factual runs, and their exact counterfactuals."""
    factual = world.simulate(TIME, episodes=count, noise=NOISE, seed=seed)
    mass = factual.mass.copy()
    for body, value in QUESTION["mass"].items():
        mass.loc[{"body": body}] = value
    counterfactual = world.simulate(
        TIME,
        position=factual.true_position.isel(time=0, drop=True),
        velocity=factual.velocity.isel(time=0, drop=True),
        mass=mass,
        restitution=factual.restitution,
    )
    return factual[["position"]], counterfactual.position


def score(scm: sd.SCM, factual, truth) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each scene: the RMSE of the mean forecast, the coverage and the CPU time."""
    rows = []
    for episode in factual.episode.values.tolist():
        start = time.process_time()
        world = scm.abduct(factual.sel(episode=episode, drop=True), seed=episode)
        draws = world.do(**QUESTION).predict(seed=episode).draws.position.values
        spent, exact = time.process_time() - start, truth.sel(episode=episode).values
        error = np.sqrt(np.mean((draws.mean(axis=0) - exact) ** 2))
        rows.append((error, coverage(draws, exact), spent))
    return tuple(np.array(rows).T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--scenes", type=int, default=20)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)  # the plain model rightly doubts itself

    world = standard_with(sd.Force(hidden_force))
    training = world.simulate(TIME, episodes=arguments.runs, noise=NOISE, seed=0)[["position"]]
    start = time.process_time()
    neural = standard_with(sd.NeuralForce()).fit(training, pool=False, seed=0)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"fit: {time.process_time() - start:.0f} s of CPU, {memory:.2f} GB, {neural.fitted}")

    factual, truth = questions(world, arguments.scenes, seed=1)
    found = {}
    for name, scm in (("without", standard_scm()), ("with", neural)):
        errors, covered, spent = score(scm, factual, truth)
        found[name] = np.array([errors.mean(), np.median(errors), np.median(spent)])
        print(
            f"{name:>7} a NeuralForce: RMSE {errors.mean():.4f} (median {np.median(errors):.4f}), "
            f"coverage {covered.mean():.2f}, {np.median(spent):.1f} s of CPU a query"
        )
    mean, median, slower = found["with"] / found["without"]
    print(f"ratios: RMSE {mean:.2f} (median {median:.2f}), time {slower:.1f}")


if __name__ == "__main__":
    main()

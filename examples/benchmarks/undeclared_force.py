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
from results import save
from standard import NOISE, QUESTION, TIME, coverage, crps, standard_scm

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


def asked(scm: sd.SCM, factual, **values):
    """The counterfactual positions under `scm`, from the true start and parameters of `factual`."""
    mass = factual.mass.copy()
    for body, value in QUESTION["mass"].items():
        mass.loc[{"body": body}] = value
    start = factual.isel(time=0, drop=True)
    known = {"position": start.true_position, "velocity": start.velocity, "mass": mass}
    return scm.simulate(TIME, restitution=factual.restitution, **known, **values).position


def obeying(scm: sd.SCM, factual, **values):
    """The same scenes and noise in a world that obeys `scm`, and their counterfactuals."""
    start = factual.isel(time=0, drop=True)
    known = {"position": start.true_position, "velocity": start.velocity, "mass": factual.mass}
    exact = scm.simulate(TIME, restitution=factual.restitution, **known, **values).position
    seen = exact + factual.position - factual.true_position
    return seen.to_dataset(name="position"), asked(scm, factual, **values)


def score(scm: sd.SCM, factual, truth) -> tuple[np.ndarray, ...]:
    """For each scene: the RMSE of the mean forecast, the CRPS, the coverage and the CPU time."""
    rows = []
    for episode in factual.episode.values.tolist():
        start = time.process_time()
        world = scm.abduct(factual[["position"]].sel(episode=episode, drop=True), seed=episode)
        draws = world.do(**QUESTION).predict(seed=episode).draws.position.values
        spent, exact = time.process_time() - start, truth.sel(episode=episode).values
        error = np.sqrt(np.mean((draws.mean(axis=0) - exact) ** 2))
        rows.append((error, crps(draws, exact), coverage(draws, exact), spent))
    return tuple(np.array(rows).T)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--floors", action="store_true", help="also worlds that obey the model")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)  # the plain model rightly doubts itself

    world = standard_with(sd.Force(hidden_force))
    training = world.simulate(TIME, episodes=arguments.runs, noise=NOISE, seed=0)[["position"]]
    start = time.process_time()
    neural = standard_with(sd.NeuralForce()).fit(training, pool=False, seed=0)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    cost = f"{time.process_time() - start:.0f} s, {memory:.2f} GB"
    print(neural.fitted)

    factual = world.simulate(TIME, episodes=200, noise=NOISE, seed=1)
    truth, best = asked(world, factual), {"neural_deviation": 0}
    without, with_ = (
        float((((found - truth) ** 2).mean(["time", "body", "axis"]) ** 0.5).mean())
        for found in (asked(standard_scm(), factual), asked(neural, factual, **best))
    )
    given = "Error given the true start and parameters"
    more = {
        "without a NeuralForce": {given: f"{without:.3f}"},
        "with it": {given: f"{with_:.3f}", "`fit`": cost},
    }

    factual = factual.isel(episode=slice(arguments.scenes))
    cases = {
        "without a NeuralForce": (standard_scm(), factual, truth),
        "with it": (neural, factual, truth),
    }
    if arguments.floors:
        plain = standard_scm()
        cases["if it were exact"] = neural, *obeying(neural, factual, **best)
        cases["no force in the world or the model"] = plain, *obeying(plain, factual)
    for name, case in cases.items():
        errors, scores, covered, spent = score(*case)
        row = {
            "SCM": name,
            "Mean error": f"{errors.mean():.2g}",
            "Median error": f"{np.median(errors):.2g}",
            "CRPS": f"{scores.mean():.2g}",
            "Coverage": f"{covered.mean():.2f}",
            "A query": f"{np.median(spent):.1f} s",
        }
        save("undeclared_force", row | more.get(name, {}))


if __name__ == "__main__":
    main()

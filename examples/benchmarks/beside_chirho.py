"""The Lotka–Volterra counterfactual of `equations.py` in ChiRho, and here.

ChiRho gets the same priors, a full-rank Gaussian guide, the equations in logarithms and a fixed
step, which is its quickest solver. Neither side is told the noise, or allows for model error. Its
scenes are trained in one batch. Its time for a query is measured on one scene alone.
"""

import argparse
import warnings
from time import process_time

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from chirho.dynamical.handlers import LogTrajectory, StaticIntervention
from chirho.dynamical.handlers.solver import TorchDiffEq
from chirho.dynamical.internals.backends import torchdiffeq as backend
from chirho.dynamical.ops import simulate
from equations import PREDATORS, answer, declared, scene, scored
from pyro.infer import SVI, Trace_ELBO
from results import save
from torchdiffeq import odeint

import scmdyn as sd

NAMES = [*PREDATORS.priors, "noise"]
MEDIAN, SPREAD = torch.tensor([*PREDATORS.priors.values(), (0.1, 1.0)], dtype=torch.float64).T
TIME, DRAWS = torch.tensor(PREDATORS.time), 1000


def batched_odeint(rates, first, time, event_fn=None, **options):
    """Stands in for ChiRho 0.3's own, whose indexing torch 2.13 refuses. It serves no event."""
    paths = odeint(rates, first, time, **options)
    return backend.OdeintResult(tuple(path.movedim(0, -1) for path in paths), None)


def logarithms(scores: torch.Tensor) -> dict[str, torch.Tensor]:
    return dict(zip(NAMES, (MEDIAN.log() + SPREAD * scores).unbind(-1), strict=True))


def path(logs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Beta is part of the state, so that an intervention can change it."""
    alpha, gamma, delta = (logs[name].exp() for name in ("alpha", "gamma", "delta"))

    def rates(state):
        hare = alpha - (state["beta"] + state["lynx"]).exp()
        return {"hare": hare, "lynx": delta * state["hare"].exp() - gamma, "beta": 0 * hare}

    first = {name: logs[name] for name in ("hare", "lynx", "beta")}
    with LogTrajectory(TIME) as log:
        simulate(rates, first, TIME[0], TIME[-1])
    return log.trajectory


def model(seen: torch.Tensor) -> None:
    with pyro.plate("scene", len(seen)):
        prior = dist.Normal(torch.zeros_like(MEDIAN), 1.0).to_event(1)
        logs = logarithms(pyro.sample("scores", prior))
        error = dist.Normal(path(logs)["hare"], logs["noise"].exp()[..., None])
        pyro.sample("seen", error.to_event(1), obs=seen)


def guide(seen: torch.Tensor) -> torch.Tensor:
    shape = len(seen), len(NAMES)
    centre = pyro.param("centre", torch.zeros(shape).double())
    widths = pyro.param("widths", torch.full(shape, -2.0).double()).exp()
    shear = pyro.param("shear", torch.zeros(*shape, len(NAMES)).double()).tril(-1)
    factor = (shear + torch.eye(len(NAMES))) * widths[:, None]
    with pyro.plate("scene", len(seen)):
        return pyro.sample("scores", dist.MultivariateNormal(centre, scale_tril=factor))


def in_chirho(seen: np.ndarray, steps: int) -> np.ndarray:
    """`[scene, draw, variable, time]`, for `seen[scene, time]`."""
    pyro.clear_param_store()
    pyro.set_rng_seed(0)
    logs = torch.tensor(seen).log()
    optimiser = pyro.optim.ClippedAdam({"lr": 0.08, "lrd": 0.03 ** (1 / steps), "clip_norm": 100})
    loss = Trace_ELBO(num_particles=16, vectorize_particles=True, max_plate_nesting=1)
    with TorchDiffEq(method="rk4"):
        training = SVI(model, guide, optimiser, loss)
        for _ in range(steps):
            training.step(logs)
    # Up to an intervention ChiRho solves without the frames, so the step has to be named.
    with TorchDiffEq(method="rk4", options={"step_size": 0.1}), torch.no_grad():
        with pyro.plate("draw", DRAWS, dim=-2):
            drawn = logarithms(guide(logs))
        halving = {"beta": lambda beta: beta - np.log(2)}
        with StaticIntervention(torch.tensor(PREDATORS.at + 1e-9, dtype=torch.float64), halving):
            found = path(drawn)
    later = torch.stack([found[name] for name in PREDATORS.rates], -2)[..., PREDATORS.at < TIME]
    return later.exp().transpose(0, 1).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=40)
    parser.add_argument("--first", type=int, default=1000, help="the first scene's seed")
    parser.add_argument("--steps", type=int, default=500)
    given = parser.parse_args()
    backend._batched_odeint = batched_odeint
    warnings.simplefilter("ignore", sd.InferenceWarning)
    seeds = range(given.first, given.first + given.scenes)
    tables, truths = zip(*(scene(PREDATORS, seed) for seed in seeds), strict=True)
    scm, ours, seconds = declared(PREDATORS), [], []
    for table in tables:
        start = process_time()
        ours.append(answer(PREDATORS, scm.abduct(table, model_error=0, seed=0), "rate"))
        seconds.append(process_time() - start)
    seen, start = np.array([table["hare"] for table in tables]), process_time()
    in_chirho(seen[:1], given.steps)
    alone, start = process_time() - start, process_time()
    theirs = in_chirho(seen, given.steps)
    print(f"ChiRho's batch of {given.scenes}: {process_time() - start:.1f} s")
    for name, found, spent in ("scmdyn", ours, np.median(seconds)), ("ChiRho", theirs, alone):
        pairs = zip(found, truths, strict=True)
        scores = np.array([scored(PREDATORS, "rate", own, truth["rate"]) for own, truth in pairs])
        row = {"Tool": name, "Scenes": given.scenes, "Coverage": f"{scores[:, 0].mean():.2f}"}
        row["CRPS, mean (median)"] = f"{scores[:, 1].mean():.3f} ({np.median(scores[:, 1]):.3f})"
        save("beside_chirho", row | {"Seconds a query": f"{spent:.3g}"})


if __name__ == "__main__":
    main()

"""The encoder alone on Lotka–Volterra runs, beside sbi's neural posterior estimation (NPE).

Both get the same number of simulations. sbi's have the tests' exact equations and noise, and it
trains until its validation loss stops falling. Needs the extra `benchmarks`.
"""

import argparse
import warnings
from time import process_time

import networkx as nx
import numpy as np
import pyro.distributions as dist
import torch
import xarray as xr
from peers import Silent
from results import save
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from standard import coverage

import scmdyn as sd
from scmdyn.graph.prior import Prior
from scmdyn.model.reading import runs_of

YEARS, NOISE, DRAWS = np.linspace(0, 20, 41), 0.1, 1000
RATES = "alpha", "beta", "gamma", "delta"


def predators() -> sd.SCM:
    fast, slow = dist.LogNormal(-0.5, 0.5), dist.LogNormal(-3.5, 0.5)
    graph = nx.DiGraph([("hare", "lynx"), ("lynx", "hare")])
    graph.nodes["hare"]["part"] = sd.Variable(
        lambda hare, lynx, alpha, beta: (alpha - beta * lynx) * hare,
        initial=dist.LogNormal(3, 1),
        parameters={"alpha": fast, "beta": slow},
        error="relative",
    )
    graph.nodes["lynx"]["part"] = sd.Variable(
        lambda hare, lynx, gamma, delta: (delta * hare - gamma) * lynx,
        initial=dist.LogNormal(2, 1),
        parameters={"gamma": fast, "delta": slow},
        error="relative",
    )
    return sd.SCM(graph)


def scores_of(scm: sd.SCM, rates: xr.Dataset) -> np.ndarray:
    """`[..., rate]`, in sd of the prior of each rate's logarithm."""
    prior = Prior(scm._scene)
    values = np.stack([rates[name].values for name in prior.sites], axis=-1)
    return prior.scores_of(values.reshape(-1, len(RATES))).reshape(values.shape)


def report(name: str, seconds: float, heights: np.ndarray, draws: np.ndarray, truth: np.ndarray):
    error = heights.std() / np.sqrt(len(heights))
    widths = np.ptp(np.quantile(draws, [0.05, 0.95], axis=0), axis=0)
    row = {
        "Method": name,
        "Training": f"{seconds:.0f} s",
        "Mean log density of the truth": f"{heights.mean():.2f} ± {error:.2f}",
        "50% intervals cover": f"{coverage(draws, truth, 0.5):.2f}",
        "90% intervals cover": f"{coverage(draws, truth):.2f}",
        "Median width of those": f"{np.median(widths):.2f}",
    }
    save("encoder_rates", row)


def encoder(tests: xr.Dataset, simulations: int, kind: str) -> None:
    scm, start, seen = predators(), process_time(), tests[["hare", "lynx"]]
    like = scm.simulate(YEARS, episodes=16, noise=NOISE, seed=0)[["hare", "lynx"]]
    scm.amortize(like, encoder=kind, simulations=simulations, seed=0)
    seconds, truth = process_time() - start, scores_of(scm, tests)
    draws = scores_of(scm, scm.abduct(seen, refine=False, draws=DRAWS, seed=0).posterior)
    heights = [
        logsumexp(
            [multivariate_normal.logpdf(true, p.mean, p.covariance, True) for p in mixture.parts],
            b=mixture.weights,
        )
        for mixture, true in zip(scm._encoder.read(runs_of(scm._scene, seen)), truth, strict=True)
    ]
    report(f"scmdyn, {kind}", seconds, np.array(heights), draws.reshape(-1, *truth.shape), truth)


def neural_posterior(tests: xr.Dataset, simulations: int) -> None:
    from sbi.inference import NPE

    def logs(runs: xr.Dataset) -> torch.Tensor:
        return torch.tensor(np.log(np.hstack([runs["hare"], runs["lynx"]])), dtype=torch.float32)

    scm, start = predators(), process_time()
    runs = scm.simulate(YEARS, episodes=simulations, noise=NOISE, seed=0)
    torch.manual_seed(0)
    prior = torch.distributions.MultivariateNormal(torch.zeros(len(RATES)), torch.eye(len(RATES)))
    trainer = NPE(prior, show_progress_bars=False, tracker=Silent())
    trainer.append_simulations(torch.from_numpy(scores_of(scm, runs)).float(), logs(runs))
    flow, truth = trainer.train(), scores_of(scm, tests)
    seconds = process_time() - start
    with torch.no_grad():
        heights = flow.log_prob(torch.from_numpy(truth).float()[None], logs(tests))[0]
        draws = flow.sample((DRAWS,), logs(tests))
    report("sbi's NPE", seconds, heights.numpy(), draws.numpy(), truth)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", default="transformer", choices=["transformer", "gru"])
    parser.add_argument("--simulations", type=int, default=4000)
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--seed", type=int, default=20_000, help="of the test runs")
    parser.add_argument("--only", choices=["scmdyn", "sbi"])
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    tests = predators().simulate(YEARS, episodes=given.scenes, noise=NOISE, seed=given.seed)
    if given.only != "sbi":
        encoder(tests, given.simulations, given.kind)
    if given.only != "scmdyn":
        neural_posterior(tests, given.simulations)

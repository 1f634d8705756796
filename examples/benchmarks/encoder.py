"""Calibration, width and speed of the encoder alone, on fresh standard scenes.

python examples/benchmarks/encoder.py [--kind gru] [--simulations 100000]
"""

import argparse
import time

import numpy as np
import pyro.distributions as dist
from scipy.special import ndtri
from standard import NOISE, TIME, standard_scm

import scmdyn as sd
from scmdyn.encoders.amortized import Encoder
from scmdyn.encoders.training import train_encoder
from scmdyn.model.reading import runs_of
from scmdyn.model.run import Run


def fresh(scm: sd.SCM, count: int, seed: int) -> tuple[list[Run], np.ndarray]:
    """Noisy runs, and the prior scores of their log masses and their restitution."""
    data = scm.simulate(TIME, episodes=count, noise=NOISE, seed=seed)
    scores = [np.log(data.mass.values[:, 1:]) / 0.5, ndtri((data.bounce.values - 0.6) / 0.39)]
    return runs_of(scm._scene, data[["position"]]), np.column_stack(scores)


def report(title: str, encoder: Encoder, runs: list[Run], truth: np.ndarray) -> None:
    began = time.process_time()
    mean, cholesky = encoder.posterior(runs)
    each = 1000 * (time.process_time() - began) / len(runs)
    spread = np.linalg.norm(cholesky, axis=2)
    errors = np.abs(truth - mean) / spread
    inside = errors < ndtri(0.95)
    print(
        f"{title}, {len(runs)} scenes\n"
        f"  90% intervals cover      {inside.mean():.3f} "
        f"(masses {inside[:, :-1].mean():.3f}, restitution {inside[:, -1].mean():.3f})\n"
        f"  median sd of a log mass  {0.5 * np.median(spread[:, :-1]):.3f} (prior 0.5)\n"
        f"  a mass over 5 sd out     {(errors[:, :-1] > 5).any(axis=1).mean():.1%} of scenes\n"
        f"  called unlike training   {np.mean([bool(s) for s in encoder.read(runs)[2]]):.1%}\n"
        f"  CPU time for a scene     {each:.2f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", default="transformer", choices=["transformer", "gru"])
    parser.add_argument("--simulations", type=int)
    parser.add_argument("--scenes", type=int, default=200)
    options = parser.parse_args()

    scm = standard_scm()
    like, _ = fresh(scm, 1, seed=0)
    began = time.process_time()
    encoder = train_encoder(
        like, kind=options.kind, simulations=options.simulations, seed=np.random.SeedSequence(0)
    )
    print(f"{encoder} in {time.process_time() - began:.0f} CPU-seconds")
    report("5 balls", encoder, *fresh(scm, options.scenes, seed=1))
    masses = [1.0] + [dist.LogNormal(0.0, 0.5)] * 7
    bounce = sd.Shared("bounce", dist.Uniform(0.6, 0.99))
    eight = sd.systems.bouncing_balls(8, radius=0.1, mass=masses, restitution=bounce)
    report("8 balls in the same box", encoder, *fresh(eight, options.scenes, seed=2))
    report("50 balls as dense as 5", encoder, *fresh(standard_scm(50), 20, seed=3))


if __name__ == "__main__":
    main()

"""What an encoder gives and saves, on fresh standard scenes. Times are processor time.

python examples/benchmarks/encoder.py [--kind gru] [--simulations 100000] [--scenes 200]
"""

import argparse
import warnings
from pathlib import Path
from time import process_time

import numpy as np
from results import save
from standard import NOISE, QUESTION, TIME, coverage, crps, standard_scene, standard_scm

import scmdyn as sd


def trained(kind: str, simulations: int | None, kept: Path | None) -> sd.SCM:
    if kept and kept.exists():
        return sd.load(kept)
    scm, start = standard_scm(), process_time()
    scm.amortize(standard_scene(scm, 0)[0], encoder=kind, simulations=simulations, seed=0)
    print(f"Trained in {process_time() - start:.0f} s")
    if kept:
        scm.save(kept)
    return scm


def query(scm: sd.SCM, seed: int, refine: bool) -> list[float]:
    factual, truth, counterfactual = standard_scene(scm, seed)
    start = process_time()
    world = scm.abduct(factual, refine=refine, seed=seed)
    abducting = process_time() - start
    forecast = world.do(**QUESTION).predict().draws.position.values
    seconds = process_time() - start
    masses = np.log(world.posterior.mass.values.reshape(-1, truth.mass.size)[:, 1:])
    retraced = np.nan if refine else world.predict().draws.position - factual.position
    return [
        seconds,
        abducting,
        coverage(forecast, counterfactual.position.values),
        crps(forecast, counterfactual.position.values),
        coverage(masses, np.log(truth.mass.values[1:])),
        float(np.median(masses.std(axis=0))),
        float(np.sqrt(np.square(retraced).mean())) / NOISE,
        not world.diagnostics.ok,
    ]


def queries(scm: sd.SCM, seeds: range) -> None:
    """The three ways take turns, so that a change in the machine's speed reaches all alike."""
    ways = {
        "No encoder": (standard_scm(), True),
        "With the encoder": (scm, True),
        "With `refine=False`": (scm, False),
    }
    query(scm, 0, True)
    found = np.array([[query(own, seed, how) for own, how in ways.values()] for seed in seeds])
    for name, own in zip(ways, found.transpose(1, 2, 0), strict=True):
        seconds, abducting, covered, score, masses, spread, retraced, flagged = own
        row = {
            "Query": name,
            "Scenes": len(seeds),
            "Mean time": f"{seconds.mean():.2f} s",
            "Of that, `abduct`": f"{abducting.mean():.2f} s",
            "Coverage": f"{covered.mean():.3f}",
            "CRPS": f"{score.mean():.5f}",
            "Coverage of masses": f"{masses.mean():.3f}",
            "Median sd of a log mass": f"{np.median(spread):.3f}",
            "Retraces": f"{retraced.max():.2f}".replace("nan", ""),
            "Flagged": int(flagged.sum()),
        }
        save("encoder_queries", row)


def batch(trained: sd.SCM, balls: int, scenes: int) -> None:
    """The network alone, as `world.posterior` gives it for separate episodes."""
    scm = standard_scm(balls)
    truth = scm.simulate(TIME, episodes=scenes, noise=NOISE, seed=balls)
    scm.amortize(truth.isel(episode=0), encoder=trained)
    start = process_time()
    world = scm.abduct(truth[["position"]], refine=False, seed=0)
    masses = np.log(world.posterior.mass.values.reshape(-1, scenes, balls)[..., 1:])
    each = 1000 * (process_time() - start) / scenes
    bounces = world.posterior.restitution.values[..., 0].reshape(-1, scenes)
    row = {
        "Batch": f"{scenes:,} scenes of {balls} balls",
        "`abduct`, for each": f"{each:.1f} ms",
        "Coverage of masses": f"{coverage(masses, np.log(truth.mass.values[:, 1:])):.3f}",
        "Of the restitution": f"{coverage(bounces, truth.bounce.values):.2f}",
        "Median sd of a log mass": f"{np.median(masses.std(axis=0)):.3f}",
        "Flagged": len(world.diagnostics.flagged),
    }
    save("encoder", row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", default="transformer", choices=["transformer", "gru"])
    parser.add_argument("--simulations", type=int)
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--first", type=int, default=20_000, help="the first scene's seed")
    parser.add_argument("--kept", type=Path, help="a file that keeps the trained encoder")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    scm = trained(given.kind, given.simulations, given.kept)
    queries(scm, range(given.first, given.first + given.scenes))
    batch(scm, 5, 1000)
    batch(scm, 50, 20)

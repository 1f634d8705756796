"""What an encoder gives and saves on CoPhy's towers. Needs SCMDYN_DATA. Times are processor time.

It is trained on simulations that resemble the first 40 towers, and scored on later ones.
"""

import argparse
import warnings
from pathlib import Path
from time import process_time

import numpy as np
import xarray as xr
from cophy import scenes
from results import save
from standard import coverage, crps

import scmdyn as sd

DEVELOPMENT = 40  # towers
DRAWS = 120
UNKNOWNS = ("mass", "friction", "gravity")


def trained(factual: xr.Dataset, kept: Path | None) -> sd.SCM:
    if kept and kept.exists():
        return sd.load(kept)
    scm, start = sd.systems.block_tower(3), process_time()
    scm.amortize(factual.isel(episode=slice(DEVELOPMENT)), seed=0)
    print(f"Trained in {process_time() - start:.0f} s")
    if kept:
        scm.save(kept)
    return scm


def scores(draws: xr.DataArray, truth: xr.Dataset) -> list[float]:
    """Of the positions after the first frame, for the bodies that the counterfactual has."""
    own = {"time": slice(1, None), "body": truth.present.isel(time=0).values}
    found, expected = draws.isel(own).values, truth.position.isel(own).values
    return [crps(found, expected), coverage(found, expected)]


def query(scm: sd.SCM, factual: xr.Dataset, truth: xr.Dataset, refine: bool) -> list[float]:
    start = process_time()
    world = scm.abduct(factual, draws=DRAWS, refine=refine, seed=0)
    forecast = world.do(initial=truth.isel(time=0)).predict()
    seconds = process_time() - start
    return [*scores(forecast.draws.position, truth), seconds, not world.diagnostics.ok]


def simulated(scm: sd.SCM, unknowns: xr.Dataset, truth: xr.Dataset) -> list[float]:
    """Rollouts of the exact equations, with `unknowns[episode]` or else draws of the prior."""
    first = truth.isel(time=0).drop_vars("episode")
    runs = scm.simulate(truth.time, initial=first, episodes=DRAWS, seed=0, **unknowns)
    return scores(runs.position, truth)


def alone(scm: sd.SCM, factual: xr.Dataset) -> list[xr.Dataset]:
    """The network's draws for each tower, as episodes."""
    posterior = scm.abduct(factual, draws=DRAWS, refine=False, seed=0).posterior[list(UNKNOWNS)]
    each = [posterior.isel(episode=i, drop=True) for i in range(factual.sizes["episode"])]
    stacked = [own.stack(episode=("chain", "draw"), create_index=False) for own in each]
    return [own.drop_vars(["chain", "draw"]).transpose("episode", ...) for own in stacked]


def report(name: str, rows: list[list[float]], refined: np.ndarray) -> None:
    score, covered, *timed = np.transpose(rows)
    ratio = score.mean() / refined.mean()
    error = (score - ratio * refined).std(ddof=1) / np.sqrt(len(score)) / refined.mean()
    row = {
        "Forecast": name,
        "Towers": len(score),
        "CRPS": f"{score.mean():.4f}",
        "Over the first row's": f"{ratio:.2f} ± {error:.2f}",
        "Coverage": f"{covered.mean():.2f}",
        "Mean time": f"{timed[0].mean():.1f} s" if timed else "",
        "Flagged": int(timed[1].sum()) if timed else "",
    }
    save("encoder_towers", row)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=60)
    parser.add_argument("--first", type=int, default=DEVELOPMENT)
    parser.add_argument("--kept", type=Path, help="a file that keeps the trained encoder")
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    factuals, truths = scenes("blocktower3")
    scm, plain = trained(factuals, given.kept), sd.systems.block_tower(3)
    chosen = range(given.first, given.first + given.scenes)
    pairs = [(factuals.isel(episode=i), truths.isel(episode=i)) for i in chosen]
    found = {
        "No encoder": [query(plain, *pair, True) for pair in pairs],
        "With `refine=False`": [query(scm, *pair, False) for pair in pairs],
        "The network's draws, simulated": [
            simulated(plain, own, truth)
            for own, (_, truth) in zip(
                alone(scm, factuals.isel(episode=chosen)), pairs, strict=True
            )
        ],
        "The prior's draws, simulated": [simulated(plain, xr.Dataset(), t) for _, t in pairs],
    }
    for name, rows in found.items():
        report(name, rows, np.array(found["No encoder"])[:, 0])

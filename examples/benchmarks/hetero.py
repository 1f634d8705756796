"""Counterfactuals on the `hetero` files, where each scene has its own masses and contact values.

Each scene is abducted from its factual run, with the old value of the mass that changes given, and
then that mass is set. The score is the mean squared position error of the forecast's mean. It is
compared with Copy B, which forecasts the factual run, and with one fit shared by all scenes.
"""

import argparse
import warnings
from time import process_time

import numpy as np
import pyro.distributions as dist
from paper_data import SYSTEMS, load, system
from results import save

import scmdyn as sd

TYPICAL_MASS = 0.15
FITTED = 8  # the scenes that the shared fit sees
MASS = dist.LogNormal(np.log(TYPICAL_MASS), 1.0)
CONTACT = {key: sd.Shared(key, dist.Uniform(0.0, 1.0)) for key in ("restitution", "friction")}


def abducted(name, run, body, old, new, draws, seed):
    """The mean forecast of one scene, and whether its diagnostics are clean."""
    mass = [old if each == body else MASS for each in run.body.values]
    world = system(name, mass=mass, **CONTACT).abduct(run, draws=draws, seed=seed)
    return world.do(mass={body: new}).predict(seed=seed).mean.position, world.diagnostics.ok


def shared_fits(name, factual, changed, old, new):
    """Forecasts from one set of values. The mass is set to its new value, or scaled as it was."""
    count = factual.sizes["body"]
    scm = system(name, mass=[TYPICAL_MASS] + [MASS] * (count - 1), **CONTACT)
    scm = scm.fit(factual.isel(episode=slice(FITTED)), seed=0)
    fitted = scm.simulate(factual.time.values[:1], episodes=200, seed=0).median("episode")
    values = {"shared": {key: float(fitted[key].median()) for key in CONTACT}}
    values |= {key: factual[key].values[:, 0] for key in ("position", "velocity")}
    mass, chosen = fitted.mass.values, np.eye(count, dtype=bool)[changed]
    for each in (new[:, None], mass * (new / old)[:, None]):
        yield scm.simulate(
            factual.time.values, mass=np.where(chosen, each, mass), **values
        ).position


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--scenes", type=int, help="only the first so many")
    parser.add_argument("--draws", type=int, default=200)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)  # doubts are counted instead
    for name in (f"{each}_hetero" for each in arguments.systems):
        factual, counterfactual, truth = load(name)
        changed = truth["changed"].astype(int)
        old, new = (
            truth[f"{side}_mass"][np.arange(len(changed)), changed]
            for side in ("factual", "counterfactual")
        )
        scenes, began = range(len(changed))[: arguments.scenes], process_time()
        found = [
            abducted(name, factual.isel(episode=i), changed[i], old[i], new[i], arguments.draws, i)
            for i in scenes
        ]
        seconds = (process_time() - began) / len(scenes)

        def error(forecast, true=counterfactual.position.values[scenes]):
            return ((np.array(forecast)[: len(true)] - true)[:, 1:] ** 2).mean(axis=(1, 2, 3))

        ours, copy = error([position for position, _ in found]), error(factual.position).mean()
        shared = min(error(x).mean() for x in shared_fits(name, factual, changed, old, new))
        row = {
            "File": f"`{name}`",
            "`abduct` and `do`": f"{ours.mean():.5f}",
            "Copy B": f"{copy:.2g}",
            "One fit for all scenes": f"{shared:.2g}",
            "Ratio to the better": f"{ours.mean() / min(copy, shared):.3f}",
            "A scene": f"{seconds:.1f} s",
            "Flagged": sum(not ok for _, ok in found),
        }
        save("hetero", row)
        print("  worst scenes  ", {int(i): round(ours[i].item(), 5) for i in np.argsort(-ours)[:5]})


if __name__ == "__main__":
    main()

"""The benchmark of Liu, Sun and Lim, "Counterfactual Dynamics Forecasting", on its own data.

For each of two systems and three types of counterfactual, Algorithm 1 learns the masses, each
contact's restitution and friction, and the potential, from the first 40 pairs. Each baseline gets
the CPU time that this took. All forecast 50 steps of the last 30 counterfactual runs, from their
first frames. The scores and the equivalents of Figures 6 to 11 go to output/.
"""

import argparse
from pathlib import Path
from time import process_time

import numpy as np
import pyro.distributions as dist
import torch
import xarray as xr
from paper_baselines import BASELINES, train
from paper_data import STEPS, SYSTEMS, errors, load, simulated, states, system
from paper_figures import draw
from results import save

import scmdyn as sd

CASES = [f"{name}_type{kind}" for name in SYSTEMS for kind in (1, 2, 3)]
HEADINGS = [f"{name} {kind}" for name in ("Balls", "Pendulums") for kind in ("I", "II", "III")]
TRAINING, TEST = slice(0, 40), slice(40, None)
DIFFERENCES = {"g = h′ − h": "dynamics", "g a network": "network", "no g": None}
OUTPUT = Path("output")
FAR = 100.0  # no true position or velocity is near this


def unknown_system(case, count):
    """Motion shows only ratios of masses, so the first body's is the unit."""
    mass = [1.0] + [dist.LogNormal(0.0, 1.0)] * (count - 1)
    share = dist.Uniform(0.0, 1.0)
    graph = system(case, mass=mass, restitution=share, friction=share, gravity=None).graph
    potential = sd.NeuralForce(conservative=True)
    for body in range(count):
        graph.nodes[body]["part"] = graph.nodes[body]["part"], potential
    return sd.SCM(graph, timing="step")


def best_values(scm):
    """The counterfactual's median values and best network: one model, as each baseline is."""
    changes = scm.fitted_intervention
    draws = scm.simulate([0.0], episodes=1001, seed=0, **changes)
    medians = {name: draws[name].median("episode") for name in ("mass", "restitution", "friction")}
    return changes | medians | {"neural_deviation": 0}


def forecasts(case, steps, seed):
    """Each method's name, its forecast of the test runs, and the CPU seconds of its training."""
    factual, counterfactual, truth = load(case)
    test, count = counterfactual.isel(episode=TEST), factual.sizes["body"]
    pairs = factual.isel(episode=TRAINING), counterfactual.isel(episode=TRAINING)
    changed = {"mass": [count - 1]} if case.endswith("2") else None
    seconds = []
    for name, difference in DIFFERENCES.items():
        scm, began = unknown_system(case, count), process_time()
        scm.fit(*pairs, changed=changed, difference=difference, steps=steps, seed=seed)
        seconds.append(process_time() - began)
        print(f"{case}, {name}: {scm.fitted.steps} steps, {scm.fitted_intervention}", flush=True)
        yield name, simulated(scm, test, **best_values(scm)), seconds[-1]
    for name, baseline in BASELINES.items():
        torch.manual_seed(seed)
        model = baseline(case, test.sizes["body"], truth)
        train(model, states(pairs[1]), seconds[0], np.random.default_rng(seed))
        with torch.no_grad():
            yield name, model(torch.tensor(states(test)[:, 0]).float(), STEPS).numpy(), seconds[0]
    values = {name: truth[name][0] for name in ("restitution", "friction")}
    known = system(case, test.sizes["body"], mass=truth["counterfactual_mass"][0], **values)
    yield "true values", simulated(known, test), 0.0
    yield "first frame held", states(test)[:, [0] * (STEPS + 1)], 0.0


def held_in_range(forecast):
    """A run that blows up keeps its last state in range, so means stay finite. Also counts them."""
    sound = np.logical_and.accumulate((np.abs(forecast) < FAR).all(axis=(2, 3)), axis=1)
    frames = np.minimum(np.arange(STEPS + 1), sound.sum(axis=1, keepdims=True) - 1)
    return np.take_along_axis(forecast, frames[..., None, None], 1), np.sum(~sound[:, -1])


def scores(case, steps, seed):
    truth, found = states(load(case)[1].isel(episode=TEST)), []
    for name, forecast, seconds in forecasts(case, steps, seed):
        forecast, blown = held_in_range(forecast)
        each = {key: (("episode", "step"), x) for key, x in errors(forecast, truth).items()}
        found.append(xr.Dataset(each | {"seconds": seconds, "blown": blown}, {"method": name}))
    return xr.concat(found, "method").assign_coords(step=np.arange(1, STEPS + 1))


def table(found):
    def mean(errors):
        return errors.mean(["episode", "step"], skipna=False)

    columns = {
        "CPU s": found.seconds,
        "RMSE 10": mean(found.rmse.sel(step=slice(10))),
        "RMSE 50": mean(found.rmse),
        "median run": found.rmse.mean("step", skipna=False).median("episode"),
        "MAPE 50": mean(found.mape),
        "norm ratio 50": mean(found.ratio),
        "blew up": found.blown,
    }
    return xr.Dataset(columns).to_dataframe().to_string(float_format="{:.3g}".format)


def save_tables(found):
    def row(first, label, variable, method, form):
        means = (
            float(found[case][variable].sel(method=method).mean(skipna=False)) for case in CASES
        )
        return {first: label} | dict(zip(HEADINGS, map(form.format, means), strict=True))

    methods, default = found[CASES[0]].method.values, next(iter(DIFFERENCES))
    save("paper", *(row("Method", method, "rmse", method, "{:.3g}") for method in methods))
    save(
        "paper_details",
        row("Quantity", "MAPE of the default, as a ratio of norms", "ratio", default, "{:.2g}"),
        row("Quantity", "MAPE of the default, entry by entry", "mape", default, "{:.2g}"),
        *(row("Quantity", f"Time with {g}", "seconds", g, "{:.0f} s") for g in DIFFERENCES),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES, help="those to train")
    parser.add_argument("--steps", type=int, default=24, help="of ours; sets everyone's time")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    OUTPUT.mkdir(exist_ok=True)
    paths, found = {case: OUTPUT / f"paper_{case}.nc" for case in CASES}, {}
    for case, path in paths.items():
        if case in arguments.cases:
            scores(case, arguments.steps, arguments.seed).to_netcdf(path, engine="scipy")
        if path.exists():
            found[case] = xr.load_dataset(path, engine="scipy")
            print(f"\n{case}\n{table(found[case])}\n", flush=True)
    if len(found) == len(CASES):
        save_tables(found)
        draw(found, OUTPUT)


if __name__ == "__main__":
    main()

"""Three conditions learned in turn, with no replay, plain replay and causal replay.

A puck slides over a wavy table, with quadratic drag. Each condition is another part of the table.
The score is the RMSE of fresh runs' positions, from their true first states.
"""

import argparse
import time

import numpy as np
import torch
import xarray as xr
from causal_priors import NOISE, TIME, puck
from results import save, span

import scmdyn as sd

CENTRES = ((-1.0, 0.0), (0.0, 0.8), (1.0, 0.0))


def table(state):
    x, y = state.position.unbind(-1)
    slope = torch.stack([torch.sin(2 * x + y), torch.cos(2 * y - x)], -1)
    speed = torch.linalg.norm(state.velocity, dim=-1, keepdim=True)
    return slope - 0.4 * speed * state.velocity


def starts(centre, count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    place, velocity = rng.uniform(-1, 1, (2, count, 1, 2))
    return {"position": centre + 0.4 * place, "velocity": velocity}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first", type=int, default=10)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--memory", type=int, default=6)
    arguments = parser.parse_args()
    ways = {
        "all at once": None,
        "no replay": {},
        "plain replay": {"memory": arguments.memory, "rehearsals": 0},
        "causal replay": {"memory": arguments.memory},
    }
    truth, found = puck(sd.Force(table)), {name: [] for name in ways}
    for seed in range(arguments.first, arguments.first + arguments.seeds):
        rng = np.random.default_rng(seed)
        conditions = [
            truth.simulate(TIME, **starts(c, arguments.runs, rng), noise=NOISE, seed=3 * seed + i)
            for i, c in enumerate(CENTRES)
        ]
        conditions = [runs[["position"]] for runs in conditions]
        together = xr.concat(conditions, "episode").assign_coords(episode=range(3 * arguments.runs))
        tests = [starts(centre, 200, rng) for centre in CENTRES]
        exact = [truth.simulate(TIME, **test).position for test in tests]
        for name, options in ways.items():
            scm, start = puck(sd.NeuralForce()), time.process_time()
            for runs in [together] if options is None else conditions:
                scm.fit(runs, seed=seed, **options or {})
            spent = time.process_time() - start
            errors = [
                float(
                    np.sqrt(
                        ((scm.simulate(TIME, **t, neural_deviation=0).position - e) ** 2).mean()
                    )
                )
                for t, e in zip(tests, exact, strict=True)
            ]
            found[name].append([*errors, spent])
            print(f"seed {seed}, {name}: {np.round(errors, 5)}, {spent:.1f} s", flush=True)
    joint = np.array(found["all at once"])
    for name, rows in found.items():
        *errors, spent = np.mean(rows, axis=0)
        ratios = np.array(rows)[:, 0] / joint[:, 0]
        parts = dict(
            zip(("First part", "Second", "Third"), map("{:.2g}".format, errors), strict=True)
        )
        row = {
            "Method": name,
            **parts,
            "The first, over all at once": f"{errors[0] / joint[:, 0].mean():.2f}",
            "By seed": span(ratios, ".2f"),
            "Time": f"{spent:.1f} s",
        }
        save("replay", row)


if __name__ == "__main__":
    main()

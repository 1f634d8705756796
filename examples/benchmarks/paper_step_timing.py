"""Runs `timing="step"` with the true parameters from the first frame of each of the paper's runs.

Prints Equation 6's RMSE over 50 steps: its median and its mean over the runs of each file.
"""

import numpy as np
import xarray as xr
from paper_data import SYSTEMS, errors, load, simulated, states, system


def main():
    print(f"{'file':12}{'runs':>6}{'median':>10}{'mean':>10}{'worst':>10}")
    for name in (f"{s}_{kind}" for s in SYSTEMS for kind in ("type1", "type2", "type3", "hetero")):
        *sides, truth = load(name)
        values = {
            key: xr.DataArray(truth[key], dims="episode") for key in ("restitution", "friction")
        }
        found = []
        for side, runs in zip(("factual", "counterfactual"), sides, strict=True):
            scm = system(name, runs.sizes["body"])
            forecast = simulated(scm, runs, mass=truth[f"{side}_mass"], **values)
            found += errors(forecast, states(runs))["rmse"].mean(axis=1).tolist()
        print(f"{name:12}{len(found):6}", *(f"{f(found):9.1e}" for f in (np.median, np.mean, max)))


if __name__ == "__main__":
    main()

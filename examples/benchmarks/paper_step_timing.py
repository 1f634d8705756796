"""Runs `timing="step"` with the true parameters from the first frame of each of the paper's runs.

Saves Equation 6's RMSE over 50 steps: its median and its mean over the runs of each file.
"""

import numpy as np
import xarray as xr
from paper_data import SYSTEMS, errors, load, simulated, states, system
from results import save


def main():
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
        summaries = {"Median": np.median, "Mean": np.mean, "Worst": np.max}
        figures = {heading: f"{summary(found):.2g}" for heading, summary in summaries.items()}
        save("paper_step_timing", {"File": f"`{name}`", "Runs": len(found), **figures})


if __name__ == "__main__":
    main()

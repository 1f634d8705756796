"""Lynx and hares with no model error, beside Stan's published means and Pyro's NUTS.

NUTS runs through torchdiffeq, and is helped: it starts at our posterior mean, and samples in
coordinates that our posterior covariance has whitened. Times are processor time.
"""

import os
from pathlib import Path
from time import process_time

import arviz as az
import numpy as np
import pandas as pd
import torch
from equations import PREDATORS, declared
from pyro.infer import MCMC, NUTS
from results import save
from torchdiffeq import odeint

STAN = {"alpha": 0.55, "beta": 0.028, "gamma": 0.80, "delta": 0.024}  # Carpenter's case study
PRIORS = {"alpha": (0.6, 0.5), "beta": (0.03, 0.5), "gamma": (0.6, 0.5), "delta": (0.03, 0.5)}
PRIORS |= {"hare": (10.0, 1.0), "lynx": (10.0, 1.0)}
NAMES = [*STAN, "initial_hare", "initial_lynx", "hare_noise", "lynx_noise"]
NOISE_PRIOR = np.exp(-1.0), 1.0
STEP = 0.25  # years, for the Runge–Kutta rule


def least_effective(draws: np.ndarray) -> float:
    """Among the rates, of `draws[chain, draw, name]`."""
    return min(float(az.ess(draws[..., index])) for index in range(len(STAN)))


def nuts(table: pd.DataFrame, logs: np.ndarray, draws: int = 150) -> np.ndarray:
    """`[1, draw, name]`. `logs[draw, name]` give the coordinates."""
    centre, factor = torch.tensor(logs.mean(0)), torch.tensor(np.linalg.cholesky(np.cov(logs.T)))
    median, spread = torch.tensor([*PRIORS.values(), NOISE_PRIOR, NOISE_PRIOR]).T
    seen = torch.tensor(table[["hare", "lynx"]].values).log()
    time = torch.arange(len(table), dtype=torch.float64)

    def potential(site):
        own = centre + factor @ site["z"]
        alpha, beta, gamma, delta = own[:4].exp()
        growth, coupling = torch.stack([alpha, -gamma]), torch.stack([-beta, delta])
        path = odeint(
            lambda _, x: growth + coupling * x.flip(0).exp(),
            own[4:6],
            time,
            method="rk4",
            options={"step_size": STEP},
        )
        misfit = (((seen - path) / own[6:].exp()) ** 2 / 2 + own[6:]).sum()
        return misfit + (((own - median.log()) / spread) ** 2).sum() / 2

    torch.manual_seed(0)
    kernel = NUTS(potential_fn=potential, step_size=0.5, adapt_mass_matrix=False, max_tree_depth=6)
    first = {"z": torch.zeros(len(NAMES), dtype=torch.float64)}
    chain = MCMC(kernel, draws, 30, initial_params=first, disable_progbar=True)
    chain.run()
    return (centre + chain.get_samples()["z"] @ factor.T).exp().numpy()[None]


def main() -> None:
    table = pd.read_csv(Path(os.environ["SCMDYN_DATA"]) / "real" / "populations" / "lynx_hare.csv")
    scm = declared(PREDATORS._replace(priors=PRIORS))
    scm.abduct(table, model_error=0, draws=100, seed=1)  # loads the engine
    start = process_time()
    world = scm.abduct(table, model_error=0, seed=0)
    seconds = {"scmdyn": process_time() - start}
    found = {"scmdyn": np.stack([world.posterior[name].values for name in NAMES], axis=-1)}
    start = process_time()
    found["NUTS"] = nuts(table, np.log(found["scmdyn"]).reshape(-1, len(NAMES)))
    seconds["NUTS"] = process_time() - start
    save("populations", {"Method": "Stan, as published"} | STAN)
    for method, draws in found.items():
        row, effective = {"Method": method}, least_effective(draws)
        for index, name in enumerate(STAN):
            row[name] = f"{draws[..., index].mean():.3g} ± {draws[..., index].std():.2g}"
        rounded = float(f"{effective / seconds[method]:.3g}")
        row["Effective draws a second"] = f"{rounded:,g}"
        save("populations", row)


if __name__ == "__main__":
    main()

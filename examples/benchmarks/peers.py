"""scmdyn beside three general tools, on the same standard scenes. Needs the extra `benchmarks`.

Every peer is told the noise and that the equations are exact, and scmdyn is told neither. sbi
trains for as long as the encoder did. SVI and least squares get `--seconds` for each scene.
"""

import argparse
import warnings
from collections.abc import Callable
from time import process_time

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from results import save
from scipy.optimize import least_squares
from standard import NOISE, QUESTION, TIME, coverage, crps, standard_scene, standard_scm

from scmdyn.engines.choice import engine_for
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.graph.prior import Prior

SCM, DRAWS, SIMULATIONS = standard_scm(), 1000, 20_000
PRIOR, ENGINE = Prior(SCM._scene), engine_for(SCM._scene)
# A peer maps positions to draws of (the 5 unknowns' normal scores, the first state's 20 numbers).
Peer = Callable[[np.ndarray], np.ndarray]


def first_line(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first state from a line through four frames, and its standard error."""
    weights = np.linalg.pinv(np.vander(TIME[:4], 2, increasing=True))
    state = np.einsum("kt,tba->bka", weights, seen[:4]).ravel()
    return state, np.tile(NOISE * np.linalg.norm(weights, axis=1).repeat(2), 5)


def rollout(draws: np.ndarray, frames: int = len(TIME), mass: float | None = None) -> np.ndarray:
    values = PRIOR.values(draws[:, :5])
    if mass is not None:
        values[:, SCM._scene.of_bodies("mass")[2]] = mass
    return ENGINE.advance(values, draws[:, 5:].reshape(-1, 5, 4), TIME[:frames]).states[..., :2]


def point_fit(seconds: float) -> Peer:
    """scipy's least squares on a window that grows, restarted while time is left."""

    def answer(seen: np.ndarray) -> np.ndarray:
        def errors(points: np.ndarray, frames: int) -> np.ndarray:
            misses = (rollout(points, frames) - seen[:frames]).reshape(len(points), -1) / NOISE
            return np.nan_to_num(np.hstack([misses, points[:, :5]]))

        def slopes(point: np.ndarray, frames: int) -> np.ndarray:
            found = errors(point + 1e-7 * np.eye(26, 25), frames)
            return (found[:-1] - found[-1]).T / 1e-7

        rng, fits, end = np.random.default_rng(0), [], process_time() + seconds
        while process_time() < end:
            state, doubt = first_line(seen)
            point = np.append(np.zeros(5), state)
            point += bool(fits) * np.append(np.ones(5), doubt) * rng.standard_normal(25)
            for frames in range(5, len(TIME) + 1, 5):
                fit = least_squares(
                    lambda x, n: errors(x[None], n)[0], point, slopes, args=(frames,), max_nfev=8
                )
                point = fit.x
            fits.append(fit)
        return min(fits, key=lambda fit: fit.cost).x[None].repeat(2, 0)

    return answer


def svi(seconds: float) -> Peer:
    """Pyro's SVI with a Gaussian guide, through the torchdiffeq engine, from the first line."""
    engine, scene = DifferentiableEngine(SCM._scene), SCM._scene
    known, source = torch.from_numpy(np.nan_to_num(scene.known)), torch.from_numpy(PRIOR.source)

    def answer(seen: np.ndarray) -> np.ndarray:
        state, doubt = first_line(seen)
        mean = torch.from_numpy(np.append(np.zeros(5), state))
        spread = torch.from_numpy(np.append(np.ones(5), 3 * doubt))

        def model() -> None:
            whitened = pyro.sample("whitened", dist.Normal(0 * mean, 1.0).to_event(1))
            point = mean + spread * whitened
            own = torch.cat([(point[:4] / 2).exp(), 0.6 + 0.39 * torch.special.ndtr(point[4:5])])
            values = torch.where(source >= 0, own[source], known)[None]
            motion = engine.rollout(values, point[5:].reshape(1, 5, 4), torch.from_numpy(TIME))
            seen_here = dist.Normal(motion[0, ..., :2], NOISE).to_event(3)
            pyro.sample("seen", seen_here, obs=torch.from_numpy(seen))

        with pyro.get_param_store().scope():
            pyro.set_rng_seed(0)
            guide = pyro.infer.autoguide.AutoNormal(model, init_scale=0.3)
            optimiser = pyro.optim.ClippedAdam({"lr": 0.1})
            steps, end = pyro.infer.SVI(model, guide, optimiser, pyro.infer.Trace_ELBO()), 0.0
            while process_time() < (end := end or process_time() + seconds):
                steps.step()
            whitened = dist.Normal(guide.locs.whitened, guide.scales.whitened).sample([DRAWS])
        return (mean + spread * whitened).numpy()

    return answer


def neural_posterior(seconds: float) -> Peer:
    """sbi's NPE with its default flow and a convolutional summary, on 20,000 runs."""
    from sbi.inference import NPE
    from sbi.neural_nets import posterior_nn
    from torch import nn

    def features(seen: np.ndarray) -> torch.Tensor:
        """Each frame's positions, and changes of velocity over three frames to each side."""
        bends = seen[:, 6:] - 2 * seen[:, 3:-3] + seen[:, :-6]
        both = np.concatenate([seen[:, 3:-3] - 0.5, 20 * bends], axis=-1)
        return torch.from_numpy(both.reshape(len(seen), -1, 20).mT.copy()).float()

    end = process_time() + seconds
    runs = SCM.simulate(TIME, episodes=SIMULATIONS, noise=NOISE, seed=0)
    scores = PRIOR.scores_of(np.column_stack([runs.mass[:, 1:], runs.bounce]))
    summary = nn.Sequential(
        *(nn.Conv1d(20, 64, 4, 2), nn.ReLU(), nn.Conv1d(64, 64, 1), nn.ReLU()),
        *(nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(64, 32)),
    )
    torch.manual_seed(0)
    flow = posterior_nn("maf", embedding_net=summary, z_score_x="none")
    prior = torch.distributions.MultivariateNormal(torch.zeros(5), torch.eye(5))
    trainer, epochs = NPE(prior, flow, show_progress_bars=False, tracker=Silent()), 0
    trainer.append_simulations(torch.from_numpy(scores).float(), features(runs.position.values))
    while process_time() < end or not epochs:
        epochs += 2
        estimator = trainer.train(max_num_epochs=epochs, resume_training=epochs > 2)

    def answer(seen: np.ndarray) -> np.ndarray:
        (state, doubt), rng = first_line(seen), np.random.default_rng(0)
        drawn = estimator.sample((DRAWS,), features(seen[None]))[:, 0].detach().numpy()
        return np.hstack([drawn, state + doubt * rng.standard_normal((DRAWS, 20))])

    return answer


class Silent:
    """Keeps sbi from writing logs."""

    log_dir = None

    def __getattr__(self, name: str) -> Callable:
        return lambda *arguments, **options: None


def score(name: str, peer: Peer | None, seed: int) -> dict:
    factual, truth, counterfactual = standard_scene(SCM, seed)
    start, target = process_time(), counterfactual.position.values
    if peer is None:
        world = SCM.abduct(factual, seed=seed)
        paths = world.do(**QUESTION).predict().draws.position.values
        masses = np.log(world.posterior.mass.values.reshape(-1, 5)[:, 1:])
    else:
        draws = peer(factual.position.values)
        paths, masses = rollout(draws, mass=QUESTION["mass"][2]), draws[:, :4] / 2
    seconds = process_time() - start
    blind = SCM.simulate(TIME, initial=truth.isel(time=0), episodes=DRAWS, seed=seed, **QUESTION)
    return {
        "method": name,
        "coverage": coverage(paths, target),
        "CRPS ratio": crps(paths, target),
        "prior": crps(blind.position.values, target),
        "mass coverage": coverage(masses, np.log(truth.mass.values[1:])),
        "sd of log mass": masses.std(axis=0).mean(),
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=2.0)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    began = process_time()
    SCM.amortize(standard_scene(SCM, 0)[0], seed=0)
    training = process_time() - began
    peers = {
        "scmdyn": None,
        "sbi": neural_posterior(training),
        "SVI": svi(given.seconds),
        "least squares": point_fit(given.seconds),
    }
    seeds = range(20_000, 20_000 + given.scenes)
    table = pd.DataFrame(score(*each, seed) for seed in seeds for each in peers.items())
    means = table.groupby("method", sort=False).mean()
    means["CRPS ratio"] /= means.pop("prior")
    print(f"Training: {training:.0f} s")
    for method, mean in means.iterrows():
        row = {
            "Method": method,
            "Coverage": f"{mean['coverage']:.2f}",
            "CRPS ratio": f"{mean['CRPS ratio']:.2f}",
            "90% intervals of masses cover": f"{mean['mass coverage']:.2f}",
            "Mean sd of a log mass": f"{mean['sd of log mass']:.2f}",
            "A scene": f"{mean['seconds']:.2f} s",
        }
        save("peers", row)

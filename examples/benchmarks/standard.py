"""The standard scene and its scores, which several benchmarks share."""

from time import process_time

import numpy as np
import pyro.distributions as dist
import xarray as xr

import scmdyn as sd

TIME = np.arange(100) * 0.01
NOISE = 0.005
ROLLOUTS = 1000
QUESTION = {"mass": {2: 3.0}}


def standard_scm(balls: int = 5, **changes) -> sd.SCM:
    """With more balls, the box grows to keep their density."""
    masses, box = [1.0] + [dist.LogNormal(0.0, 0.5)] * (balls - 1), (np.sqrt(balls / 5),) * 2
    bounce = sd.Shared("bounce", dist.Uniform(0.6, 0.99))
    options = {"radius": 0.1, "mass": masses, "restitution": bounce, "box": box} | changes
    return sd.systems.bouncing_balls(balls, **options)


def standard_scene(scm: sd.SCM, seed: int) -> tuple[xr.Dataset, xr.Dataset, xr.Dataset]:
    """The noisy positions, the exact run behind them, and the exact counterfactual."""
    truth = scm.simulate(TIME, seed=seed)
    noise = NOISE * np.random.default_rng([seed, 1]).standard_normal(truth.position.shape)
    mass = dict(enumerate(truth.mass.values)) | QUESTION["mass"]
    counterfactual = scm.simulate(
        TIME, initial=truth.isel(time=0), mass=mass, restitution=truth.restitution
    )
    return (truth.position + noise).to_dataset(), truth, counterfactual


def mujoco_unit() -> float:
    """The time of one MuJoCo rollout of the standard scene, on one thread, at a step a frame."""
    import mujoco
    from mujoco import rollout

    runs = standard_scm().simulate(TIME[:1], episodes=ROLLOUTS, seed=0)
    ball = (
        '<body><joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 1 0"/>'
        '<geom size="0.1" mass="1"/></body>'
    )
    walls = "".join(
        f'<geom type="plane" size="0 0 1" pos="{at}" zaxis="{normal}"/>'
        for at, normal in zip(
            ["0 0 0", "0 0 0", "1 0 0", "0 1 0"],
            ["1 0 0", "0 1 0", "-1 0 0", "0 -1 0"],
            strict=True,
        )
    )
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><option timestep="{TIME[1]}" gravity="0 0 0"/>'
        '<default><geom condim="1" solref="-5000 -5"/></default>'
        f"<worldbody>{walls}{ball * 5}</worldbody></mujoco>"
    )
    first = [runs[name].values[:, 0].reshape(ROLLOUTS, -1) for name in ("position", "velocity")]
    states, data = np.hstack([np.zeros((ROLLOUTS, 1)), *first]), mujoco.MjData(model)
    start = process_time()
    rollout.rollout(model, data, states, nstep=len(TIME) - 1)
    return (process_time() - start) / ROLLOUTS


def crps(draws: np.ndarray, truth: np.ndarray) -> float:
    """The continuous ranked probability score of `draws[draw, ...]`, averaged over the rest."""
    ordered, count = np.sort(draws, axis=0), len(draws)
    weights = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    return float(np.abs(draws - truth).mean() - np.tensordot(weights, ordered, 1).mean())


def coverage(draws: np.ndarray, truth: np.ndarray, level: float = 0.9) -> float:
    lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return float(np.mean((lower <= truth) & (truth <= upper)))

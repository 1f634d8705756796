"""Small scenes that the tests of the three steps share."""

import numpy as np
import pyro.distributions as dist

import scmdyn as sd

TIME = np.arange(40) * 0.02


def three_balls(**changes):
    arguments = {
        "mass": [1.0, dist.LogNormal(0.0, 0.5), dist.LogNormal(0.0, 0.5)],
        "restitution": sd.Shared("bounce", dist.Uniform(0.6, 0.99)),
    }
    return sd.systems.bouncing_balls(3, **(arguments | changes))


def relay(scm, time=TIME, noise=0.002, seed=0, **values):
    """Ball 0 strikes ball 1 at about t = 0.2, and that strikes ball 2 at about t = 0.55."""
    values = {"mass": {1: 1.5, 2: 0.7}, "shared": {"bounce": 0.8}} | values
    return scm.simulate(
        time,
        position=[[0.15, 0.3], [0.5, 0.35], [0.8, 0.55]],
        velocity=[[0.8, 0.0], [0.0, 0.0], [0.0, 0.0]],
        noise=noise,
        seed=seed,
        **values,
    )


def head_on(time, mass, restitution):
    """The closed form: a unit mass at x = t strikes `mass`, which rests at x = 0.7, at t = 0.5."""
    share, since = (1 + restitution) / (1 + mass), np.maximum(time - 0.5, 0.0)
    return np.stack([time - mass * share * since, 0.7 + share * since], axis=-1)


def covers(draws, truth, level=0.999):
    low, high = draws.quantile([(1 - level) / 2, (1 + level) / 2], ("chain", "draw"))
    return bool(((low <= truth) & (truth <= high)).all())

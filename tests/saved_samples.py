"""Makes the files in tests/saved. Run it once for each new version of the format.

The files of earlier versions stay, because every release must open them.
"""

from pathlib import Path
from unittest import mock

import networkx as nx
import numpy as np
import pyro.distributions as dist
import torch
from scenes import head_on

import scmdyn as sd
from scmdyn.encoders import training
from scmdyn.saving.container import VERSION

FOLDER = Path(__file__).parent / "saved"
TIME = np.arange(20) * 0.05 + 0.02
MASS = dist.LogNormal(0.0, 0.7)


def beads(mass=MASS, restitution=None, **more):
    graph = nx.Graph()
    graph.add_node("$x_1$", part=sd.Ball(0.1, 1.0, **more))
    graph.add_node(7, part=sd.Ball(0.1, mass))
    bounce = sd.Shared("bounce", dist.Uniform(0.5, 1.0)) if restitution is None else restitution
    graph.add_edge("$x_1$", 7, part=sd.Contact(bounce))
    return sd.SCM(graph)


def collision(mass=2.0, restitution=0.8, seed=0):
    """From the closed form, with a noise of 0.001."""
    noise = np.random.default_rng(seed).normal(0, 1e-3, (len(TIME), 2))
    position = head_on(TIME, mass, restitution) + noise
    return sd.trajectory(position[..., None], TIME, bodies=["$x_1$", 7])


def with_small_encoder(scm, **options):
    with mock.patch.multiple(training, _WIDTH=8, _DEPTH=1):
        return scm.amortize(collision(), simulations=64, seed=0, **options)


def coasting(speed):
    """Under a drag of 0.8 speed²."""
    return np.sign(speed) * np.log1p(0.8 * np.abs(speed) * (TIME - TIME[0])) / 0.8


def fitted_drag():
    graph = nx.Graph()
    graph.add_node(0, part=(sd.Ball(0.1, 1.0), sd.NeuralForce(inputs=["velocity"])))
    position = coasting(np.linspace(-2, 2, 8)[:, None])
    position += np.random.default_rng(0).normal(0, 1e-3, position.shape)
    return sd.SCM(graph).fit(sd.trajectory(position[..., None, None], TIME), steps=8, seed=0)


class Drag(torch.nn.Module):
    """A force of -k × velocity."""

    def __init__(self, k=0.0):
        super().__init__()
        self.k = torch.nn.Parameter(torch.tensor(k, dtype=torch.float64))

    def forward(self, state):
        return -self.k * state.velocity


def slowing(time, k=2.0):
    """From the origin at a speed of 1, under that force."""
    return (1 - np.exp(-k * (time - time[0]))) / k


def dragged(function, **options):
    """A world in which `function` should be the drag for k = 2."""
    graph = nx.Graph()
    graph.add_node(0, part=(sd.Ball(0.1, 1.0), sd.Force(function)))
    time = TIME[:6]
    position = slowing(time) + np.random.default_rng(0).normal(0, 1e-4, len(time))
    run = sd.trajectory(position[:, None, None], time)
    return sd.SCM(graph).abduct(run, draws=8, noise=1e-4, model_error=0, seed=0, **options)


def carried():
    """The second run ends before the impact, so only the first tells the mass."""
    first = beads(sd.OneOf([1, 2, 5])).abduct(collision(), draws=40, seed=0)
    return first.abduct(collision(seed=1).isel(time=slice(8)), draws=20, seed=0)


def tower():
    scm = sd.systems.block_tower(2)
    run = scm.simulate(np.arange(6) / 5, noise=1e-3, seed=1)
    return scm.abduct(run, draws=8, seed=0).do(gravity=(1.0, 0, -9.8))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    world = beads().abduct(collision(), draws=40, seed=0).do(mass={7: sd.scale(2)})
    choice = beads(sd.OneOf([1, 2, 5]), 0.8).abduct(collision(), draws=20, seed=0)
    samples = {
        "scm": with_small_encoder(beads().fit(collision(), seed=0)),
        "neural": fitted_drag(),
        "world": world,
        "anchored": choice.do(mass={7: 4.0}),
        "carried": carried(),
        "tower": tower(),
        "forecast": world.predict(),
        "force": dragged(Drag(2.0)),
    }
    for name, sample in samples.items():
        sample.save(FOLDER / f"{name}-{VERSION}.scmdyn")

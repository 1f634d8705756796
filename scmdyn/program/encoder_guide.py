"""The encoder's posterior as a Pyro guide for `Program`."""

from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.runtime import InferDict

from scmdyn._arrays import Array
from scmdyn.encoders.levels import Levelled
from scmdyn.graph.prior import Prior
from scmdyn.model.gaussians import Gaussian
from scmdyn.program.distributions import OneEvent
from scmdyn.program.program import Program

_NOISE_DOUBT = 0.15  # the relative error of the noise that the tracks' roughness gives


def encoder_guide(program: Program, proposal: Gaussian) -> None:
    """Unknowns come from the encoder, the first state from a line through the first frames, the
    noise from the tracks' roughness, and the model's error from its prior.
    """
    (start,), scales = program.starts, program.model.scales
    scene, initial = start.run.scene, start.initial
    prior = Prior(scene)
    if len(prior):
        scores = _scores(Levelled(prior, proposal), len(prior))
        slopes = torch.from_numpy(np.where(prior.discrete, 1.0, prior.slope(scores)))
        values = torch.from_numpy(prior.at(scores))
        for unknown, at in zip(scene.unknowns, prior.sites.values(), strict=True):
            shape = OneEvent(unknown.distribution).event_shape
            value = values[..., at].reshape((*values.shape[:-1], *shape))
            pyro.sample(unknown.site, dist.Delta(value, -slopes[..., at].log().sum(-1), len(shape)))
    line = dist.Normal(torch.from_numpy(initial.guess), torch.from_numpy(initial.doubt))
    pyro.sample("start", line.to_event(1))
    sds, guesses = (
        list(torch.from_numpy(scales.sds(np.zeros(len(scales.unknown))))),
        scales.guesses(start.run),
    )
    for name in scales.unknown:
        site = (
            _near(guesses[name], *scales.bounds(name))
            if name in guesses
            else program.scale_prior(name)
        )
        sds[scales.group[name]] = pyro.sample(name, site)
    program.disturbances(torch.stack(torch.broadcast_tensors(*sds), -1)[..., None, :])


def _scores(posterior: Levelled, count: int) -> Array:
    scores, auxiliary = np.zeros(count), InferDict(is_auxiliary=True)

    def filled(components: Any, drawn: Array) -> Array:
        new = np.broadcast_to(scores, (*drawn.shape[:-1], count)).copy()
        new[..., components] = drawn
        return new

    for index, group in enumerate(posterior.groups):
        settings, heights = posterior.choices(index, scores)
        choice = dist.Categorical(logits=torch.from_numpy(heights))
        scores = filled(
            group, settings[pyro.sample(f"_choice{index}", choice, infer=auxiliary).numpy()]
        )
    if len(posterior.smooth):
        mean, cholesky = map(torch.from_numpy, posterior.rest(scores))
        gaussian = dist.MultivariateNormal(mean, scale_tril=cholesky)
        scores = filled(posterior.smooth, pyro.sample("_scores", gaussian, infer=auxiliary).numpy())
    return scores


def _near(guess: float, low: float, high: float) -> dist.TorchDistribution:
    """Uniform in its log, about `guess` and within the prior's bounds."""
    ends = torch.tensor([low, high], dtype=torch.float64).log()
    middle = torch.tensor(guess, dtype=torch.float64).log().clamp(*ends)
    around = (middle + torch.tensor([-2.0, 2.0]) * _NOISE_DOUBT).clamp(*ends)
    return dist.TransformedDistribution(dist.Uniform(*around), dist.transforms.ExpTransform())

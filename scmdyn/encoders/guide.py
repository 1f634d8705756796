"""The encoder's posterior as a Pyro guide for `Program`."""

from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.runtime import InferDict
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn.counterfactual.program import Program, as_one_event
from scmdyn.encoders.levels import Levelled
from scmdyn.graph.prior import Prior
from scmdyn.model.gaussians import Gaussian

_NOISE_DOUBT = 0.15  # the relative error of the noise that the tracks' roughness gives


def guide(program: Program, proposal: Gaussian) -> None:
    """Unknowns come from the encoder, the first state from a line through the first frames, the
    noise from the tracks' roughness, and the model's error from its prior.
    """
    scene, scales, opening = program.run.scene, program.scales, program.opening
    prior = Prior(scene)
    if len(prior):
        scores = _scores(Levelled(prior, proposal), len(prior))
        slopes = torch.from_numpy(np.where(prior.discrete, 1.0, prior.slope(scores)))
        values = torch.from_numpy(prior.at(scores))
        for unknown, at in zip(scene.unknowns, prior.sites.values(), strict=True):
            shape = as_one_event(unknown.distribution).event_shape
            value = values[..., at].reshape((*values.shape[:-1], *shape))
            pyro.sample(unknown.site, dist.Delta(value, -slopes[..., at].log().sum(-1), len(shape)))
    line = dist.Normal(torch.from_numpy(opening.guess), torch.from_numpy(opening.doubt))
    pyro.sample("start", line.to_event(1))
    sds: dict[str, Tensor] = {}
    guesses = scales.guesses(program.run)
    for name, known in scales.priors.items():
        if name not in scales.unknown:
            sds[name] = torch.tensor(known, dtype=torch.float64)
        elif name in guesses:
            sds[name] = pyro.sample(name, _near(guesses[name], *scales.bounds(name)))
        else:
            sds[name] = pyro.sample(name, as_one_event(scales.unknown[name]))
    if not scales.exact:
        pyro.sample("disturbance", program.disturbances(sds))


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

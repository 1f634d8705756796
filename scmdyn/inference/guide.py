"""The encoder's posterior as a Pyro guide for `Program`."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from scmdyn.graph.prior import Prior
from scmdyn.inference.gaussians import Gaussian
from scmdyn.inference.program import Program, as_one_event

_NOISE_DOUBT = 0.15  # the relative error of the noise that the tracks' roughness gives


def guide(program: Program, proposal: Gaussian) -> None:
    """Unknowns come from the encoder, the first state from a line through the first frames, the
    noise from the tracks' roughness, and the model's error from its prior.
    """
    scene, scales, opening = program.run.scene, program.scales, program.opening
    prior = Prior(scene)
    if len(prior):
        mean, cholesky = map(torch.from_numpy, proposal)
        gaussian = dist.MultivariateNormal(mean, scale_tril=cholesky)
        scores = pyro.sample("_scores", gaussian, infer={"is_auxiliary": True}).numpy()
        values, slopes = torch.from_numpy(prior.at(scores)), torch.from_numpy(prior.slope(scores))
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


def _near(guess: float, low: float, high: float) -> dist.TorchDistribution:
    """Uniform in its log, about `guess` and within the prior's bounds."""
    ends = torch.tensor([low, high], dtype=torch.float64).log()
    middle = torch.tensor(guess, dtype=torch.float64).log().clamp(*ends)
    around = (middle + torch.tensor([-2.0, 2.0]) * _NOISE_DOUBT).clamp(*ends)
    return dist.TransformedDistribution(dist.Uniform(*around), dist.transforms.ExpTransform())

"""The encoder as a Pyro guide for `Program`, whose weights SVI can train."""

from math import log, pi
from typing import NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.runtime import InferDict
from torch import Tensor
from torch.distributions import kl_divergence

from scmdyn._arrays import Array
from scmdyn.encoders.levels import Levelled
from scmdyn.encoders.readers import evidence_of
from scmdyn.encoders.tuning import Tuning
from scmdyn.graph.prior import Prior
from scmdyn.model.gaussians import Gaussian
from scmdyn.model.state_space import StateSpaceModel
from scmdyn.program.distributions import OneEvent
from scmdyn.program.numerical import numerically
from scmdyn.program.program import Program
from scmdyn.program.smoother_guide import SmootherGuide

_NOISE_DOUBT = 0.15  # the relative error of the noise that the tracks' roughness gives
_PROBE = 0.1  # sd: a step along which the smoother's Gaussian is read off its draws


class _Joint(NamedTuple):
    """A Gaussian over the scores of all runs' unknowns, which has a gradient."""

    mean: Tensor
    covariance: Tensor

    def marginal(self, columns: Array) -> "_Joint":
        return _Joint(self.mean[columns], self.covariance[columns][:, columns])


class _Reading:
    """The network's posterior for the runs of a model. `columns[run]` place each run's unknowns."""

    def __init__(self, model: StateSpaceModel, reader: str) -> None:
        self._model, self.columns, self.width = model, list[Array](), 0
        self._evidence = [evidence_of(reader, [run])[0] for run in model.runs]
        columns = np.zeros(len(model.pooled), np.intp)
        for start, _ in model.episodes:
            columns[start.owns] = self.width + np.arange(len(start.owns))
            self.columns.append(columns.copy())
            self.width += len(start.owns)

    def __call__(self, tuning: Tuning, near: Array | None = None) -> _Joint:
        """Of each run's mixture it takes the weightiest part, or the likeliest at scores `near`."""
        model, identity = self._model, np.eye(self.width)
        precision, pull = torch.zeros(identity.shape).double(), torch.zeros(self.width).double()
        for index, (columns, evidence) in enumerate(zip(self.columns, self._evidence, strict=True)):
            parts = tuning.network(evidence)
            at = None if near is None else torch.from_numpy(near[None, columns])
            best = int((parts.log_weights if at is None else parts.heights(at)).argmax())
            own, placed = parts.factor[0, best] @ parts.factor[0, best].T, identity[columns]
            # The network's answer holds a standard normal prior, which the model's own replaces.
            owns = model.owned(index)
            prior = model.prior.marginal(owns)
            belief = placed[owns].T @ np.linalg.inv(prior.covariance)
            precision += torch.from_numpy(belief @ placed[owns] - placed.T @ placed)
            pull += torch.from_numpy(belief @ prior.mean)
            spread = torch.from_numpy(placed.T) @ own
            precision = precision + spread @ torch.from_numpy(placed)
            pull = pull + spread @ parts.mean[0, best]
        covariance = torch.cholesky_inverse(torch.linalg.cholesky(precision))
        return _Joint(covariance @ pull, covariance)


class StructuredGuide:
    """The network gives the unknowns, and the smoother's feedback all that goes with them.

    Half of the draws take the smoother's own unknowns instead, which bounds the importance weights
    however wrong the network is (Hesterberg 1995). The density is exact. The gradient is that of
    the network's ELBO in the smoother's linear model, where it has a closed form: through the true
    impacts it would miss every jump, and be mostly noise.
    """

    def __init__(self, smoother: SmootherGuide, reader: str) -> None:
        self._smoother, proposal = smoother, smoother.proposal
        model, coordinates = proposal.model, proposal.model.stages[0].coordinates
        self._reading = reading = _Reading(model, reader)
        # Discrete unknowns stay enumerated, by the smoother's evidence.
        self._smooth = np.unique([own[~coordinates.prior.discrete] for own in reading.columns])
        self._normals = np.flatnonzero(proposal.unknown)[self._smooth]
        probes = np.zeros((1 + len(self._smooth), proposal.width))
        probes[1 + np.arange(len(self._smooth)), self._normals] = _PROBE
        with np.errstate(all="ignore"):
            drawn = proposal.particles(np.full(len(probes), proposal.chances.argmax()), probes)
        scores = np.empty(drawn.unknowns.shape)
        for columns in reading.columns:
            scores[:, columns] = coordinates.scores(drawn.unknowns[:, columns])
        self._centre, slopes = scores[0], (scores[1:] - scores[0])[:, self._smooth].T / _PROBE
        self._whitener = torch.from_numpy(np.linalg.inv(slopes))

    def __call__(self, tuning: Tuning) -> None:
        if not len(self._smooth):
            self._smoother()
            return
        tuning.register()
        mean, covariance = self._reading(tuning, self._centre).marginal(self._smooth)
        mean = self._whitener @ (mean - torch.from_numpy(self._centre[self._smooth]))
        factor = self._whitener @ torch.linalg.cholesky(covariance)
        network = dist.MultivariateNormal(mean, scale_tril=_triangular(factor))
        self._smoother(lambda normals: self._mixed(normals, network))

    def _mixed(self, normals: Tensor, network: dist.MultivariateNormal) -> Tensor:
        """In the smoother's normals, the smoother's own Gaussian is the standard one."""
        standard = dist.MultivariateNormal(
            0 * network.loc.detach(), torch.eye(len(self._smooth)).double()
        )
        coin = dist.Bernoulli(0.5).mask(False)
        picked = pyro.sample("_network", coin, infer=InferDict(is_auxiliary=True)).bool()
        with torch.no_grad():
            own, normals = normals[..., self._normals], normals.clone()
            own = torch.where(picked[..., None], network.loc + own @ network.scale_tril.T, own)
            normals[..., self._normals] = own
            odds = network.log_prob(own) - standard.log_prob(own)
        divergence = kl_divergence(network, standard) / 2
        log_ratio = torch.nn.functional.softplus(odds) - log(2)
        pyro.factor("_encoder", log_ratio + (divergence - divergence.detach()), has_rsample=True)
        return normals


def _triangular(factor: Tensor) -> Tensor:
    """The Cholesky factor of `factor @ factor.T`, without squaring the condition number."""
    upper = torch.linalg.qr(factor.T).R
    return upper.T * upper.diagonal().sign()


class SolidGuide:
    """Solids have no smoother, and need none: their process noise is integrated out.

    Unknowns come from the network, the noise from the tracks' roughness, the rest from its prior.
    """

    def __init__(self, program: Program, reader: str) -> None:
        self._program, self._reading = program, _Reading(program.model, reader)

    def __call__(self, tuning: Tuning) -> None:
        program = self._program
        (start,), scales = program.starts, program.model.scales
        if self._reading.width:
            tuning.register()
            joint = self._reading(tuning).marginal(self._reading.columns[0])
            self._unknowns(start.coordinates.prior, _scores(start.coordinates.prior, joint))
        pyro.sample("start", dist.Normal(torch.zeros(len(start.initial)).double(), 1).to_event(1))
        guesses = scales.guesses(start.run)
        for name in scales.unknown:
            own = _near(guesses[name], *scales.bounds(name)) if name in guesses else None
            pyro.sample(name, own or program.scale_prior(name))

    def _unknowns(self, prior: Prior, scores: Tensor) -> None:
        """A value's density is to its prior's as its score's is to the standard normal."""
        values = numerically(prior.at, scores, 1.0 * ~prior.discrete)
        unknowns = self._program.starts[0].run.scene.unknowns
        for unknown, at in zip(unknowns, prior.sites.values(), strict=True):
            site = OneEvent(unknown.distribution)
            value = values[..., at].reshape((*values.shape[:-1], *site.event_shape))
            density = site.log_prob(value) + (scores[..., at].square() + log(2 * pi)).sum(-1) / 2
            density = density * (not prior.discrete[at].all())
            pyro.sample(unknown.site, dist.Delta(value, density, site.event_dim))


def _scores(prior: Prior, joint: _Joint) -> Tensor:
    """Groups of discrete unknowns are drawn apart. Pyro's score function gives their gradient."""
    levelled = Levelled(prior, Gaussian.standard(len(prior)))
    auxiliary = InferDict(is_auxiliary=True)
    placed = torch.eye(len(prior), dtype=torch.float64)
    scores = placed.new_zeros(len(prior))
    for index, group in enumerate(levelled.groups):
        settings, log_odds = map(torch.from_numpy, levelled.settings(index))
        gaussian = dist.MultivariateNormal(*joint.marginal(np.array(group)))
        choice = dist.Categorical(logits=log_odds + gaussian.log_prob(settings))
        drawn = settings[pyro.sample(f"_choice{index}", choice, infer=auxiliary)]
        scores = scores + drawn @ placed[group]
    if len(levelled.smooth):
        gaussian = dist.MultivariateNormal(*joint.marginal(levelled.smooth))
        scores = (
            scores + pyro.sample("_scores", gaussian, infer=auxiliary) @ placed[levelled.smooth]
        )
    return scores


def _near(guess: float, low: float, high: float) -> dist.TorchDistribution:
    """Uniform in its log, about `guess` and within the prior's bounds."""
    ends = torch.tensor([low, high], dtype=torch.float64).log()
    middle = torch.tensor(guess, dtype=torch.float64).log().clamp(*ends)
    around = (middle + torch.tensor([-2.0, 2.0]) * _NOISE_DOUBT).clamp(*ends)
    return dist.TransformedDistribution(dist.Uniform(*around), dist.transforms.ExpTransform())

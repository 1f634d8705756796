"""Abduction's own proposal, as a guide for `Program`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from math import log, pi

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.poutine.runtime import InferDict
from torch import Tensor

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.abduction.evidence import tuned
from scmdyn.abduction.proposal import Proposal
from scmdyn.abduction.smoother import smoothed, whole
from scmdyn.counterfactual.twin_rollout import twin_rollout
from scmdyn.model.draws import Draws
from scmdyn.model.shooting import ShootingModel
from scmdyn.model.start import Start
from scmdyn.model.state_space import Estimate, StateSpaceModel
from scmdyn.program.distributions import OneEvent
from scmdyn.program.program import Program, padded


def check_smooth(model: StateSpaceModel) -> None:
    if isinstance(model, ShootingModel):
        raise InputError(
            "The contacts of boxes and cylinders, and of balls that sink into each other, are too "
            "rough for the smoother. Use abduct, or Pyro's Importance with no guide."
        )


class SmootherGuide:
    """The closed-loop Laplace approximation, around the mode in which some `abducted` draws lie.

    It has no parameters. Its density is exact, so importance weights correct it.
    """

    def __init__(self, program: Program, abducted: Sequence[Draws]) -> None:
        self._program, model = program, program.model
        check_smooth(model)
        if len(model.runs) > 1 and not model.pooled.any():
            raise InputError(
                "These episodes are separate worlds, and one weight for them all would be of no "
                "use. Guide one at a time, with .isel(episode=0), or pass pool=True."
            )
        sds = model.scales.cautious(model.runs)
        with np.errstate(all="ignore"):
            estimates = [_estimate(model, index, draws) for index, draws in enumerate(abducted)]
            mode = tuned(model, smoothed(whole(model, estimates, sds), steps=30))
            self.proposal = Proposal([mode], np.random.default_rng(0))

    def __call__(self, moved: Callable[[Tensor], Tensor] | None = None) -> None:
        """`moved` may change the normals that drive the policy, and then adds to the density."""
        program, proposal, model = self._program, self.proposal, self._program.model
        atom = _auxiliary("_atom", dist.Categorical(torch.from_numpy(proposal.chances)))
        zeros = torch.zeros(proposal.width, dtype=torch.float64)
        normals = _auxiliary("_normals", dist.Normal(zeros, 1.0).to_event(1))
        normals = normals if moved is None else moved(normals)
        # Other plates leave the episodes' dimension empty.
        batch = atom.shape[:-1] if program.plated else atom.shape
        atoms = atom.reshape(-1).numpy()
        controls, log_density = self._controls(atoms, normals.reshape(len(atoms), -1).numpy())

        def tensor(array: Array) -> Tensor:
            """`array[draw, episode, ...]` as it is at a site."""
            shaped = torch.from_numpy(array).reshape((*batch, *array.shape[1:]))
            return program.own(shaped, array.ndim - 2)

        scores, disturbances, coordinates = (
            [],
            [],
            np.zeros((len(atoms), len(model.runs), len(model.pooled))),
        )
        for index, (start, transitions) in enumerate(model.episodes):
            widths = [
                len(start.initial),
                len(start.owns),
                sum(stage.width for stage in transitions),
            ]
            first, own, later, controls = np.hsplit(controls, np.cumsum(widths))
            coordinates[:, index:, start.owns] = own[:, None]
            scores.append(first)
            disturbances.append(later)
            log_density += _to_scores(start, coordinates[:, index])
        plate = program.plate()
        self._unknowns(tensor(model.stages[0].coordinates.unknowns(coordinates)), plate)
        for name in model.scales.unknown:
            sd = torch.from_numpy(proposal.sds[atoms, model.scales.group[name]]).reshape(atom.shape)
            pyro.sample(name, dist.Delta(sd, program.scale_prior(name).log_prob(sd)))
        shares = np.repeat(log_density[:, None] / len(model.runs), len(model.runs), axis=1)
        with plate:
            _padded_site("start", scores, shares, tensor)
            if program.groups.size:
                _padded_site("disturbance", disturbances, np.zeros(shares.shape), tensor)

    def _controls(self, atoms: Array, normals: Array) -> tuple[Array, Array]:
        """All controls side by side, and their log density, with the scales' over their prior's."""
        proposal = self.proposal
        controls, density = np.empty(normals.shape), -proposal.log_ratio[atoms]
        with np.errstate(all="ignore"):
            for rows, paths, _ in proposal.rollouts(atoms, normals):
                controls[rows] = np.hstack(paths.controls)
                density[rows] += paths.log_proposal
        discrete = sum(len(start.discrete) for start in self._program.starts)
        return np.nan_to_num(controls), density - (proposal.width - discrete) * log(2 * pi) / 2

    def _unknowns(self, values: Tensor, plate: object) -> None:
        """Each continuous site has its prior's density. "start" has the rest, over that."""
        model = self._program.model
        prior, levels = model.stages[0].coordinates.prior, model.stages[0].coordinates.levels
        for unknown, at in zip(model.runs[0].scene.unknowns, prior.sites.values(), strict=True):
            site, shared = OneEvent(unknown.distribution), model.pooled[at].all()
            own = values[..., at]
            if shared and self._program.plated:
                own = own[..., :1, :] if own.ndim > 2 else own[0]
            own = own.reshape((*own.shape[:-1], *site.event_shape))
            listed = all(component in levels for component in range(at.start, at.stop))
            density = 0.0 if listed else site.log_prob(own).double()
            with nullcontext() if shared else plate:  # type: ignore[attr-defined]
                pyro.sample(unknown.site, dist.Delta(own, density, site.event_dim))


def _to_scores(start: Start, coordinates: Array) -> Array:
    """The log of a density in the start's continuous coordinates, over that of their prior, less
    the density's own log.
    """
    scores, smooth = (
        start.coordinates.scores(coordinates),
        start.owns[: len(start.owns) - len(start.discrete)],
    )
    terms = start.coordinates.log_slopes(scores) + (np.square(scores) + log(2 * pi)) / 2
    return terms[:, smooth].sum(axis=1)


def _padded_site(
    name: str, rows: list[Array], log_density: Array, tensor: Callable[[Array], Tensor]
) -> None:
    """Episodes with fewer controls get standard normals for the rest, as the program gives them."""
    value = padded(rows)
    unused = padded([np.ones(row.shape, bool) for row in rows]) == 0
    value[unused] = torch.randn(int(unused.sum()), dtype=torch.float64).numpy()
    log_density = log_density - np.sum(unused * (value**2 + log(2 * pi)), axis=-1) / 2
    pyro.sample(name, dist.Delta(tensor(value), tensor(log_density), event_dim=1))


def _auxiliary(name: str, distribution: dist.TorchDistribution) -> Tensor:
    """Its density is counted at the program's own sites."""
    return pyro.sample(name, distribution.mask(False), infer=InferDict(is_auxiliary=True))


def _estimate(model: StateSpaceModel, index: int, draws: Draws) -> Estimate:
    """The likeliest of the draws, which may come from a model with other knots and masks."""
    best, run = (
        draws.take(np.atleast_1d(np.nan_to_num(draws.log_density).argmax())),
        model.runs[index],
    )
    estimate, coordinates = model.blank(run), model.dynamics[index].coordinates
    states = twin_rollout(best, run.time, np.random.default_rng(0), vanish=False).states[0]
    estimate.states[:] = np.where(np.isnan(states), best.state[0], states)
    estimate.unknowns[:] = coordinates.of_unknowns(best.values[0, coordinates.prior.column])
    return estimate

"""The scales of a model's randomness: measurement noise, drift and kicks."""

from collections.abc import Mapping, Sequence
from copy import copy
from math import exp, log
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from scipy.special import ndtr, ndtri
from torch.distributions import Distribution

from scmdyn._arrays import Array
from scmdyn._errors import InputError, not_among
from scmdyn.graph.flatten import checked_number
from scmdyn.graph.mechanism import rubbing_in, undisturbed
from scmdyn.graph.poses import by_variable
from scmdyn.graph.prior import Quantiles
from scmdyn.graph.quantiles import SCORES, quantiles
from scmdyn.model.run import LEAST_NOISE, NOISE_NAMES, Run
from scmdyn.parameters.domains import NOT_NEGATIVE, POSITIVE

# Each prior mixes two log-normals, given as (share, median, sd of the log). The first is for data
# that follow the equations all but exactly, as simulated data do. One impact says little about the
# size of kicks, so the second matters: pucks on an air table break the balance of momentum by about
# 2% of an impulse. Every stretch of free flight tells the size of the drift.
_DEFAULTS = {
    "drift": ((0.4, 6e-4, 1.0), (0.6, 0.02, 1.6)),
    "model_error": ((0.35, 7e-4, 1.0), (0.65, 0.018, 0.9)),
}
# A corner's impact hangs on details that a box or a cylinder leaves out. A tower that stands tells
# none of these scales, so their priors are of the size that falling ones show.
_RIGID = {
    "shape_error": ((1.0, 0.003, 1.0),),
    # The friction in an impact, over that in a slide. The two are not one coefficient (Brach 1991).
    "impact_friction": ((1.0, 1.0, 0.2),),
    "drift": ((1.0, 0.003, 1.0),),
    "model_error": ((1.0, 0.06, 0.8),),
}
# Dry friction that passes for damping leaves little trace, so it is not expected to be slight.
_RUBBING = ((1.0, 0.3, 0.7),)
_CAUTIOUS, _CAUTIOUS_SCORE = 0.02, 0.3  # a model error, and the score of one that the user gave
# A search blurs exact data to this share of a radius, so that an impact's time can be caught.
_BLUR = 0.01
# A scale that earlier runs taught has this chance to be quite another, with that sd of its log.
_CHANGED, _CHANGED_SPREAD = 0.05, 2.5
_LOUDEST = 3.0  # the most noise of a variable, over its spread in the run
_SLOPPY = 0.35  # the ratio of kicks to drift that real pucks and gliders show
#: The kick of real pucks.
USUAL_KICK = 0.02
_USUAL_DOUBT = 0.3  # the sd of its log


class Learned(dict[str, Distribution]):
    """Priors for the scales of the model's error, by name, that earlier runs taught."""


class Scales:
    """Each scale is a known number or has a prior.

    `sds[..., group]` lists a fixed 1, for standard normal scores, and then each scale in the order
    of `priors`. `drift` and `kick` are the groups of the bodies' process noise. `drifts` has the
    variables' too, `process` all of those, and `noises` the groups of the measurements.
    """

    def __init__(self, runs: Sequence[Run], noise: Any = None, model_error: Any = None) -> None:
        tables, scene = dict[str, Array](), runs[0].scene
        self.priors: dict[str, float | Distribution] = _noise_priors(runs, noise, tables)
        self.default = model_error is None
        for name, parts in (_RIGID if runs[0].scene.rigid else _DEFAULTS).items():
            given = model_error.get(name) if isinstance(model_error, Learned) else model_error
            if not scene.tangible:
                self.priors[name] = 0.0
            elif given is None or (name not in _DEFAULTS and given is model_error and given != 0):
                self.priors[name], tables[name] = _mixture(parts)
            elif name == "impact_friction" and given == 0:
                self.priors[name] = 1.0
            else:
                self.priors[name] = _checked(given, "model_error")
        for name, unit in _drift_units(runs).items():
            if not (model_error is None or isinstance(model_error, Learned)):
                self.priors[name] = _rescaled(_checked(model_error, "model_error"), unit)
            elif scene.errors and name in scene.errors.scales:
                self.priors[name], tables[name] = _carried(*scene.errors.scales[name])
            else:
                rubs = name.removesuffix("_drift") in rubbing_in(scene.graph)
                parts = _RUBBING if rubs else _DEFAULTS["drift"]
                self.priors[name], tables[name] = _mixture(parts, unit)
        self.priors |= {f"{name}_drift": 0.0 for name in undisturbed(scene.graph)}
        self._arrange(tables)

    @classmethod
    def restored(cls, priors: Mapping[str, float | Distribution], default: bool) -> "Scales":
        """The scales that had these `priors`, whatever the defaults have become since."""
        scales, tables = cls.__new__(cls), {}
        scales.priors, scales.default = dict(priors), default
        for name, prior in priors.items():
            each = getattr(prior, "component_distribution", None)
            if isinstance(prior, dist.MixtureSameFamily) and isinstance(each, dist.LogNormal):
                parts = [prior.mixture_distribution.probs, each.loc.exp(), each.scale]
                unit = 1.0 if name in _RIGID else float(parts[1][0])
                parts[1] = parts[1] / unit
                tables[name] = _mixture(torch.stack(parts, dim=1).tolist(), unit)[1]
        scales._arrange(tables)
        return scales

    def _arrange(self, tables: dict[str, Array]) -> None:
        self.group = {name: 1 + i for i, name in enumerate(self.priors)}
        self.drift, self.kick = self.group["drift"], self.group["model_error"]
        self.noises = [group for name, group in self.group.items() if name.endswith("noise")]
        drifts = [name for name in self.priors if name.endswith("drift") and self.priors[name] != 0]
        self.drifts = [self.group[name] for name in drifts]
        self.process = [*self.drifts, self.kick]
        #: Whether the equations are taken to hold exactly.
        self.exact = self.priors["model_error"] == 0 and not drifts
        self.unknown = {k: p for k, p in self.priors.items() if isinstance(p, Distribution)}
        for name in self.unknown.keys() - tables:
            tables[name] = quantiles(self.unknown[name], POSITIVE, name)[0]
        self._quantiles = Quantiles([tables[name] for name in self.unknown])
        #: The groups of the unknown scales.
        self.free = [self.group[name] for name in self.unknown]
        known = [np.nan if isinstance(p, Distribution) else p for p in self.priors.values()]
        self._known = np.array([1.0, *known])
        self._known[self._known == 0] = 1.0  # such a group has no members

    def sds(self, scores: Array) -> Array:
        sds = np.tile(self._known, (*scores.shape[:-1], 1))
        sds[..., self.free] = self._quantiles.at(scores)
        return sds

    def with_kicks(self, median: float, spread: float) -> "Scales":
        """With a log-normal prior for the size of the kicks."""
        tables = dict(zip(self.unknown, self._quantiles.table, strict=True))
        prior, tables["model_error"] = _mixture([(1.0, median, spread)])
        other = copy(self)
        other.priors = self.priors | {"model_error": prior}
        other._arrange(tables)
        return other

    def inexact(self, drift: float) -> "Scales":
        """For data that clearly drift. They are not exact, so neither are their impacts."""
        _, median, spread = _DEFAULTS["model_error"][1]
        return self.with_kicks(max(median, _SLOPPY * drift), spread)

    def untested(self, kick: float, axes: int) -> "Scales":
        """For data that clearly drift, and have too few impacts to show that kicks are small.

        Unknown masses absorb the kicks along the normals, and small delays must not make those
        masses look certain. So the prior is narrow. With one axis no part of a kick shows, and the
        prior lies at the root mean square of the default.
        """
        _, median, spread = _DEFAULTS["model_error"][1]
        usual = median * exp(spread**2) if axes == 1 else USUAL_KICK
        return self.with_kicks(max(usual, kick), _USUAL_DOUBT)

    def cautious(self, runs: Sequence[Run]) -> Array:
        """`sds` on the large side, at which a search is not led astray by small errors."""
        sds = self.sds(np.full(len(self.unknown), _CAUTIOUS_SCORE))
        if self.default:
            sds[[self.drift, self.kick]] = _CAUTIOUS
            for name, unit in _drift_units(runs).items():
                if not runs[0].scene.errors:
                    sds[self.group[name]] = _CAUTIOUS * unit
        blurred: dict[str, list[float]] = {}
        for run in runs:
            for channel in run.channels:
                blurred.setdefault(channel.noise, []).append(_blurred(run, channel.name))
        for name, guesses in blurred.items():
            group = self.group[name]
            sds[group] = max(*guesses, 0.0 if name in self.unknown else sds[group])
        return sds

    def scores_of(self, sds: Array) -> Array:
        return self._quantiles.scores_of(sds[..., self.free])

    def bounds(self, name: str) -> tuple[float, float]:
        """The least and the most that an unknown scale can be."""
        row = self._quantiles.table[list(self.unknown).index(name)]
        return row[0], row[-1]

    def guesses(self, run: Run) -> dict[str, float]:
        """The unknown noises, from the roughness of the tracks."""
        names = {channel.noise: channel.name for channel in run.channels}
        return {name: run.noise_guess(names[name]) for name in self.unknown if name in names}

    def named(self, sds: Array) -> dict[str, Array]:
        return {k: sds[..., i] * (self.priors[k] != 0) for k, i in self.group.items()}


def _blurred(run: Run, field: str) -> float:
    if field in run.scene.variables:
        return max(run.noise_guess(field), _BLUR * run.sizes[field])
    # A measured velocity shows a whole kick at once, which must not look like a stray point.
    share = _CAUTIOUS if field.endswith("velocity") else _BLUR * run.radius / run.extent
    return max(run.noise_guess(field), share * run.sizes[field])


def _drift_units(runs: Sequence[Run]) -> dict[str, float]:
    """For the drift of each variable, the scale that a model error of 1 stands for."""
    names = [f"{name}_drift" for name in runs[0].scene.variables]
    units = np.median([run.magnitudes.drift for run in runs], axis=0).tolist() if names else []
    return dict(zip(names, units, strict=True))


def _rescaled(prior: float | Distribution, unit: float) -> float | Distribution:
    if not isinstance(prior, Distribution):
        return prior * unit
    return dist.TransformedDistribution(prior, dist.transforms.AffineTransform(0.0, unit))


def _carried(median: float, spread: float) -> tuple[Distribution, Array]:
    return _mixture([(1 - _CHANGED, 1.0, spread), (_CHANGED, 1.0, _CHANGED_SPREAD)], median)


def _mixture(
    parts: Sequence[tuple[float, float, float]], unit: float = 1.0
) -> tuple[Distribution, Array]:
    """A mixture of log-normals, whose medians are in that `unit`, and its quantiles."""
    shares, medians, spreads = np.transpose(parts)
    shares, logs = shares / shares.sum(), np.linspace(-18.0, 9.0, 2000)
    scores = ndtri(ndtr((logs[:, None] - np.log(medians)) / spreads) @ shares)
    table = np.exp(np.interp(SCORES, np.nan_to_num(scores, nan=9, posinf=9, neginf=-9), logs))
    each = dist.LogNormal(_doubles(*np.log(unit * medians)), _doubles(*spreads))
    return dist.MixtureSameFamily(dist.Categorical(_doubles(*shares)), each), unit * table


def _noise_priors(
    runs: Sequence[Run], noise: Any, tables: dict[str, Array]
) -> dict[str, float | Distribution]:
    """One number or prior is that of the positions, or with no bodies that of every variable."""
    scene = runs[0].scene
    names = {each.name: each.noise for run in runs for each in run.channels}
    names = {k: names[k] for k in dict.fromkeys([*NOISE_NAMES, *names]) if k in names}
    if not isinstance(noise, Mapping):
        noise = dict.fromkeys(["position"] if scene.tangible else names, noise)
    noise = by_variable(scene, noise)
    for name in noise.keys() - names:
        raise not_among("measured variable", name, names)
    priors, taught = dict[str, Any](), scene.errors.scales if scene.errors else {}
    for name, scale in names.items():
        size = float(np.median([run.sizes[name] for run in runs]))
        if noise.get(name) is not None:
            priors[scale] = _checked(noise[name], "noise") or LEAST_NOISE * size
        elif scale in taught:
            priors[scale], tables[scale] = _carried(*taught[scale])
        else:
            most = size * (_LOUDEST if name in scene.variables else 1.0)
            powers = dist.Uniform(*_doubles(log(LEAST_NOISE * size), log(most)))
            priors[scale] = dist.TransformedDistribution(powers, dist.transforms.ExpTransform())
    return priors


def _checked(value: Any, name: str) -> float | Distribution:
    if not isinstance(value, Distribution):
        return checked_number(value, NOT_NEGATIVE, name, or_prior=True)
    if len(quantiles(value, POSITIVE, name)) != 1:
        raise InputError(f"{name} needs a distribution over one number, not {value}.")
    return value


def _doubles(*numbers: float) -> torch.Tensor:
    return torch.tensor(numbers, dtype=torch.float64)

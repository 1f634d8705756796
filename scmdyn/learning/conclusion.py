"""From what a training found to the scene's new priors and weights, and what users are told."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from torch.distributions import Distribution

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning
from scmdyn.graph.learned import trained, with_training
from scmdyn.graph.prior import Prior
from scmdyn.graph.scene import Scene
from scmdyn.learning.ensemble import LastLayer, with_ensemble
from scmdyn.learning.heterogeneity import Heterogeneity
from scmdyn.learning.posterior import Mode, posterior_draws
from scmdyn.learning.priors import with_draws
from scmdyn.learning.unknowns import Unknowns

# Real runs differ by a few percent in anything, for want of a perfect model. So a difference below
# this share of a value widens its prior, but is worth no warning.
SLIGHT = 0.05
_UNLISTED = 5.0  # sds between a relaxed unknown and the listed values that it comes to


@dataclass(frozen=True)
class Fitted:
    """What `SCM.fit` found.

    `priors` holds the new marginal distribution of each pooled unknown, and `spreads` the sd from
    run to run of those that the runs turned out not to share. `error` is the root mean square
    error of a coordinate in the median window, which lasts about `window`. `validation_error` is
    the same on held-out data at the step that early stopping chose, or None if none was held out.
    `effects` holds the least and the greatest slope of each effect that has a `CausalPrior`.
    """

    priors: Mapping[str, Distribution]
    error: float
    validation_error: float | None
    window: float
    steps: int
    effects: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    spreads: Mapping[str, float] = field(default_factory=dict)


class Findings(NamedTuple):
    """The best mode comes first. `fitted` has no priors yet, and `doubts` are for warnings."""

    modes: Sequence[Mode]
    heterogeneity: Heterogeneity
    last_layer: LastLayer | None
    fitted: Fitted
    doubts: Sequence[str]


def concluded(
    unknowns: Unknowns, findings: Findings, rng: np.random.Generator
) -> tuple[Scene, Fitted, Array]:
    """Warns of what is in doubt. Also gives draws of the runs' average coordinates."""
    scene, count = unknowns.scene, len(unknowns.prior)
    means, coordinates = posterior_draws(unknowns, findings.modes, findings.heterogeneity, rng)
    values, taught = unknowns.at(coordinates)[:, :count], unknowns.compared[:count]
    sites = {site for site, at in unknowns.prior.sites.items() if taught[at].any()}
    offsets = (means - unknowns.mean)[:, unknowns.pooled]
    offsets = np.linalg.solve(unknowns.by_pooled[unknowns.pooled], offsets.T).T
    offsets -= findings.modes[0].mean
    if findings.last_layer is not None:
        training, deviation = with_ensemble(trained(scene), findings.last_layer, offsets, rng)
        scene, values = with_training(scene, training), np.hstack([values, deviation])
        taught = np.append(taught, np.full(deviation.shape[1], taught.any()))
    spreads, large = spreads_of(unknowns, findings)
    scene = marked(with_draws(scene, values, taught), spreads > 0)

    names = np.array(unknowns.names)
    doubts = [*findings.doubts, *_unlisted(unknowns, findings, offsets)]
    if large.any():
        doubts.append(disagreement(names[large], spreads[large], any(unknowns.learned[large])))
    for doubt in doubts:
        warnings.warn(doubt, InferenceWarning, stacklevel=4)
    fitted = replace(
        findings.fitted,
        priors={u.site: u.distribution for u in scene.unknowns if u.site in sites},
        spreads=dict(zip(names[spreads > 0].tolist(), spreads[spreads > 0].tolist(), strict=True)),
    )
    return scene, fitted, means


def spreads_of(unknowns: Unknowns, findings: Findings) -> tuple[Array, Array]:
    """Each component's sd from run to run, in its own units, and whether that is large."""
    best = unknowns.mean + unknowns.by_pooled @ findings.modes[0].mean
    step = np.zeros(len(best))
    step[unknowns.compared] = findings.heterogeneity.spread
    low, middle, high = unknowns.at(np.array([best - step, best, best + step]))
    spreads = (high - low) / 2
    return spreads, spreads > SLIGHT * unknowns.sizes(middle)


def marked(scene: Scene, unshared: Array) -> Scene:
    unknowns, sites = [], Prior(scene).sites
    for unknown in scene.unknowns:
        components = {*unknown.unshared, *np.flatnonzero(unshared[sites[unknown.site]]).tolist()}
        unknowns.append(replace(unknown, unshared=tuple(sorted(components))))
    return replace(scene, unknowns=tuple(unknowns))


def disagreement(names: Array, spreads: Array, earlier: bool) -> str:
    listed = ", ".join(f"{name} (sd {sd:.2g})" for name, sd in zip(names, spreads, strict=True))
    whose = "These runs and those of earlier fits" if earlier else "The runs"
    listed += ", or at least one of those" * (len(names) > 1)
    return (
        f"{whose} do not share {listed}. So each run was given its own value, and the new prior "
        "covers their spread. If you expect that, leave it out of pool=. If not, check that the "
        "runs are of one apparatus, and that the graph lacks nothing that acts in them."
    )


def _unlisted(unknowns: Unknowns, findings: Findings, offsets: Array) -> list[str]:
    """Names each discrete unknown whose draws lie far from all that the runs would have it be."""
    mode, loading = findings.modes[0], unknowns.by_pooled
    best, moves = unknowns.mean + loading @ mode.mean, offsets @ loading.T
    sd = np.sqrt(np.diag(loading @ mode.covariance @ loading.T))
    values = unknowns.at(best)
    gaps = np.abs(unknowns.at(best + moves) - values).min(axis=0)
    far = (np.abs(moves).min(axis=0) > _UNLISTED * sd) & (gaps > SLIGHT * unknowns.sizes(values))
    return [
        f"None of the values listed for {unknowns.names[i]} fits the runs, which suggest "
        f"{values[i]:.3g}. List that too, or give it a continuous prior."
        for i in unknowns.levels
        if far[i] and unknowns.pooled[i]
    ]

"""Says which unknowns a run taught nothing about."""

from collections.abc import Sequence

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.prior import Prior
from scmdyn.graph.quantiles import spread
from scmdyn.inference.diagnostics import Diagnostics
from scmdyn.model.run import Run
from scmdyn.model.slabs import gates_of

_UNTAUGHT = 0.8  # of the prior's sd, in the best-known direction
_ENOUGH_DRAWS = 100
_MOST_NAMED = 6
_ABSENT = 0.25  # the share of the draws that have a part
_RIDGE = 1e-9  # the variance of what the draws fix exactly, such as a ratio of discrete masses


def ignorance(run: Run, scores: Array) -> Diagnostics:
    """A note on the unknowns that keep their prior, or a problem if all, or all masses, do."""
    if len(scores) < _ENOUGH_DRAWS or not scores.size:
        return Diagnostics()
    prior = Prior(run.scene)
    values = prior.at(scores)
    # The spread that is left given all the others, so that a known ratio counts as taught.
    spare = (len(scores) - 1) / max(len(scores) - scores.shape[1], 1)
    precision = np.linalg.inv(np.cov(scores.T) + _RIDGE * np.eye(len(prior)))
    kept = (precision.diagonal() * _UNTAUGHT**2 < spare) & (scores.std(axis=0) > _UNTAUGHT)
    kept &= np.abs(scores.mean(axis=0)) < 0.5
    for unknown in run.scene.unknowns:  # earlier runs may have taught it, through `fit`
        kept[prior.sites[unknown.site]] &= (
            spread(unknown.table) >= _UNTAUGHT * unknown.declared_spread
        )
    for gate, own in gates_of(run.scene, prior).items():  # an absent part has nothing to teach
        if np.mean(values[:, gate]) < _ABSENT:
            kept[own[prior.uses[own] == 1]] = False
    names = [site for site, at in prior.sites.items() if kept[at].all()]
    if not names:
        return Diagnostics()
    masses = np.isin(prior.column, run.scene.with_ancestors(run.scene.of_bodies("mass")))
    sentence = f"{run.label}The run says next to nothing about {_listed(names)}, so "
    if kept.all() or (masses.any() and kept[masses].all()):
        richer = "the bodies collide" if run.scene.tangible else "more happens, or more is measured"
        cure = f"Use a run in which {richer}, or declare the values that you know."
        return Diagnostics((f"{sentence}the answer rests on the prior. {cure}",))
    return Diagnostics((), (f"{sentence}a forecast that depends on that rests on the prior.",))


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)

"""Which mechanism is not as it was?"""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from scmdyn._arguments import seed_sequence
from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError, not_among
from scmdyn._formats import figure
from scmdyn._plain import listed
from scmdyn.graph.flatten import checked_number
from scmdyn.graph.learned import trained
from scmdyn.graph.limits import check_bodies_only
from scmdyn.graph.prior import Prior, pooled_components
from scmdyn.graph.scene import Scene
from scmdyn.graph.structure import declared_axes
from scmdyn.learning.changes.evidence import Verdict, verdict_on
from scmdyn.learning.changes.mechanisms import (
    NONE,
    UNEXPLAINED,
    Mechanism,
    Rule,
    Setting,
    mechanisms_of,
)
from scmdyn.learning.changes.refitting import refitted
from scmdyn.model.reading import runs_of
from scmdyn.model.run import Run
from scmdyn.parameters.domains import POSITIVE, Domain
from scmdyn.physics.neural import DEVIATION_NAME
from scmdyn.scm import SCM

_SURE = 0.8
_TOLERANCE = Domain("above zero and at most 0.2", "", 0.0, 0.2, excludes_low=True)


def what_changed(
    scm: SCM,
    runs: xr.Dataset,
    *,
    among: str | Iterable[str] | None = None,
    pool: bool | Iterable[str] | None = None,
    tolerance: float = 0.02,
    window: float | None = None,
    seed: int | None = None,
) -> "Change":
    """The one parameter or law by which new `runs` differ from what `scm` holds.

    >>> scm = sd.what_changed(scm, today).refit()

    `among` limits the suspects to labels such as "mass[2]" and "force[0-1]", or to all that begin
    alike, such as "mass". `pool` and `window` are as in `SCM.fit`, and `pool` defaults to that of
    the last fit. A relative drift of about `tolerance` in anything counts as no change.
    """
    if not isinstance(scm, SCM):
        raise InputError(f"what_changed takes an SCM and then its new runs, not {scm!r}.")
    check_bodies_only(scm._scene, "what_changed")
    scene, rng = scm._scene_of(runs), np.random.default_rng(seed_sequence(seed))
    if scene.networks:
        trained(scene)
    fitted, found, pooled = scm.fitted, runs_of(scene, runs), _pooled(scm, scene, pool)
    mechanisms = mechanisms_of(scene, pooled, None if among is None else listed("among", among))
    window = None if window is None else checked_number(window, POSITIVE, "window")
    verdict = verdict_on(
        scene,
        found,
        pooled,
        mechanisms,
        tolerance=checked_number(tolerance, _TOLERANCE, "tolerance"),
        usual_error=0.0 if fitted is None else max(fitted.error, fitted.validation_error or 0.0),
        window=window,
        rng=rng,
    )
    by_label = {each.label: each for each in mechanisms}
    refit_seed = int(rng.integers(2**63))
    change = Change(copy(scm), scene, found, pooled, by_label, verdict, window, refit_seed)
    if doubt := change._doubt:
        warnings.warn(doubt, InferenceWarning, stacklevel=2)
    return change


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """What `what_changed` returns. It is false if the likeliest account is that nothing changed."""

    _scm: SCM
    _scene: Scene
    _runs: Sequence[Run]
    _pooled: Array
    _mechanisms: Mapping[str, Mechanism]
    _verdict: Verdict
    _window: float | None
    _seed: int

    @property
    def mechanism(self) -> str:
        """A label such as "mass[2]", or "none", or "unexplained" if no one change will do."""
        return self._verdict.best

    @property
    def probability(self) -> float:
        """That of `mechanism`."""
        return self._verdict.probabilities[self.mechanism]

    @property
    def ranking(self) -> pd.DataFrame:
        """Each account's `probability`, best first, and the nodes or edges `where` it lies.

        A parameter also has its value `before`, and its value `after` if it is what changed.
        """
        rows = {}
        before: Any
        after: Any
        for label, probability in self._verdict.probabilities.items():
            each, before, after = self._mechanisms.get(label), np.nan, np.nan
            if isinstance(each, Setting):
                values = each.before, each.after(self._verdict.steps[label])
                before, after = (v.item() if len(v) == 1 else tuple(v.tolist()) for v in values)
            places = [] if each is None else each.places
            where = [place if len(place) == 2 else place[0] for place in places if place]
            rows[label] = probability, before, after, where
        table = pd.DataFrame.from_dict(
            rows, orient="index", columns=["probability", "before", "after", "where"]
        )
        table = table.sort_values("probability", ascending=False, kind="stable")
        return table.rename_axis("mechanism")

    @property
    def untested(self) -> tuple[str, ...]:
        """The mechanisms in which a change would not show in these runs."""
        return self._verdict.untested

    def refit(self, mechanism: str | None = None) -> SCM:
        """A new SCM in which only the changed mechanism, or the one named, is learned again.

        Every other value, prior and weight is the old SCM's, bit for bit. If nothing changed, so
        are all. If the verdict is in doubt, a mechanism must be named.
        """
        if mechanism is None and self._doubt:
            raise InputError(f"{self._doubt} To refit one anyway, name it: refit(label).")
        label, scm = self.mechanism if mechanism is None else mechanism, copy(self._scm)
        if mechanism is None and not self:
            return scm
        if not isinstance(label, str) or label not in self._mechanisms:
            raise not_among("mechanism", label, self._mechanisms)
        each, steps = self._mechanisms[label], self._verdict.steps.get(label)
        rng = np.random.default_rng(self._seed)
        found = refitted(self._scene, self._runs, self._pooled, each, steps, self._window, rng)
        scm._scene, scm._fitted = found
        scm._graph, scm._axes = scm._scene.graph, declared_axes(scm._scene.graph)
        if isinstance(each, Rule):
            memory = scm._memories["fit"]
            kept = tuple(one._replace(outdated=True) for one in memory.kept)
            scm._memories = scm._memories | {"fit": replace(memory, kept=kept)}
        return scm

    def __bool__(self) -> bool:
        return self.mechanism != NONE

    def __repr__(self) -> str:
        lines = [f"Change({self.mechanism}, with probability {self.probability:.2f})"]
        for label, (probability, before, after, _) in self.ranking.head(4).iterrows():
            if probability >= 0.005:
                setting = isinstance(self._mechanisms.get(str(label)), Setting)
                values = f"  from {_brief(before)} to {_brief(after)}" if setting else ""
                lines.append(f"{probability:.2f}  {label}{values}")
        if self.untested:
            more = ", ..." * (len(self.untested) > 5)
            lines.append(f"untested: {', '.join(self.untested[:5])}{more}")
        return "\n  ".join(lines + [f"! {self._doubt}"] * bool(self._doubt))

    @property
    def _doubt(self) -> str:
        if (misfit := self._verdict.misfit) is not None:
            return (
                f"No one change explains these runs: some body's error stays {misfit:.2g} times "
                "what was expected. Check the units and pool=, fit the SCM on runs from before "
                "the change if you have not, or fit it anew."
            )
        if self.mechanism == UNEXPLAINED:
            return (
                "No one change explains these runs, though several together do. Fit the SCM anew."
            )
        if not self._verdict.steps:
            return (
                "These runs test none of the mechanisms, so a change would not show. Add runs in "
                "which they act, or fit the SCM first to narrow its priors."
            )
        if self.probability < _SURE:
            rivals = self.ranking["probability"].head(3)
            some = ", ".join(f"{label} ({p:.2f})" for label, p in rivals.items() if p >= 0.005)
            return f"These runs do not decide between {some}. Add runs, or narrow among=."
        return ""


def _pooled(scm: SCM, scene: Scene, pool: Any) -> Array:
    if pool is not None or scm.fitted is None:
        return pooled_components(scene, True if pool is None else pool)
    pooled = np.zeros(len(prior := Prior(scene)), bool)
    for site in (scm.fitted.priors.keys() | {DEVIATION_NAME}) & prior.sites.keys():
        pooled[prior.sites[site]] = True
    return pooled


def _brief(value: Any) -> str:
    return f"({', '.join(map(_brief, value))})" if isinstance(value, tuple) else figure(value)

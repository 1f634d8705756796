"""Checks the declared radii and walls, by making them unknowns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyro.distributions as dist
from scipy.linalg import block_diag

from scmdyn._arrays import Array
from scmdyn.abduction.evidence import Mode
from scmdyn.abduction.riccati import moments
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene, Unknown
from scmdyn.model.state_space import Estimate, StateSpaceModel
from scmdyn.physics.ball import Ball
from scmdyn.physics.wall import Wall

_DOUBT = 0.25  # of a radius: the prior sd of a length
_SURE = 8.0  # the log Bayes factor with which a length is called wrong
_LEAST = 0.015  # of a radius: an error that is worth naming
_GIVE = 0.5  # of a radius: how far cushions may give


class Length(NamedTuple):
    """A column of the values. Raising it by `sign` widens the gaps that it is part of."""

    column: int
    words: str
    sign: float
    is_wall: bool


class Verdict(NamedTuple):
    """A `sentence` about the length that is wrong, which is a `fault` of the graph or a note."""

    sentence: str
    fault: bool


def declared_lengths(scene: Scene) -> list[Length]:
    """The known radii, and the known walls' places along their normals."""
    found = []
    for placement in (*scene.placed(Ball), *scene.placed(Wall)):
        name, columns = scene.nodes[placement.ends[0]], placement.columns
        if isinstance(placement.part, Ball):
            found.append(Length(columns["radius"][0], f"the radius of body {name!r}", -1.0, False))
        else:
            normal = np.nan_to_num(scene.known[columns["wall_normal"]], nan=1.0)
            across = np.argmax(np.abs(normal))
            column = columns["wall_point"][across]
            found.append(Length(column, f"the wall {name!r}", -np.sign(normal[across]), True))
    usable = scene.timing == "event" and scene.contacts
    return [each for each in found if usable and np.isfinite(scene.known[each.column])]


def loosened(model: StateSpaceModel, lengths: list[Length]) -> StateSpaceModel:
    """The model in which those lengths are further unknowns, which all runs share."""
    size = _DOUBT * model.runs[0].radius
    runs = [run.changed(scene=_loosened(run.scene, lengths, size)) for run in model.runs]
    loose = StateSpaceModel.of(
        runs, model.scales, np.append(model.pooled, np.ones(len(lengths), bool))
    )
    return replace(loose, correlation=model.correlation, drift_time=model.drift_time)


def with_unknowns(estimate: Estimate, count: int) -> Estimate:
    """With lengths at their declared values added, or with the last unknowns dropped."""
    unknowns = np.pad(estimate.unknowns, [(0, 0), (0, count)])[:, :count]
    return estimate._replace(unknowns=unknowns)


def verdict(mode: Mode, lengths: list[Length], declared: Array, gain: float) -> Verdict | None:
    """From a mode of the loosened model: the simplest change of lengths that the data call for.

    `gain` is its log evidence over that of the best mode with the declared lengths. Each change is
    weighed by the Savage–Dickey ratio (Dickey 1971), with the rest as declared.
    """
    (start, *_), first = mode.model.stages, next(moments(mode.fit.policy))
    own, run = slice(len(mode.model.pooled) - len(lengths), len(mode.model.pooled)), start.run
    precision = np.linalg.inv(first.next_covariance[own, own])
    pull = precision @ first.next_mean[own]
    # That of this mode's own events, with the lengths as declared, over the best mode's.
    gain += (np.linalg.slogdet(precision)[1] - pull @ first.next_mean[own]) / 2
    best: tuple[float, str, Array] = (_SURE - min(gain, 0.0), "", np.zeros(0))
    for words, direction in _changes(lengths):
        curvature = direction @ (precision - np.eye(len(pull))) @ direction + 1
        step = direction @ pull / curvature
        evidence = (curvature * step**2 - np.log(np.maximum(curvature, 1.0))) / 2
        if evidence > best[0] and abs(step) * _DOUBT > _LEAST:
            best = float(evidence), words, step * direction
    _, words, change = best
    if not words:
        return None
    coordinates = np.append(first.next_mean[: own.start], change)
    column = lengths[int(np.argmax(np.abs(change)))].column
    given, found = declared[column], start.coordinates.values(coordinates)[column]
    label, moved = run.label if len(mode.model.runs) == 1 else "", np.flatnonzero(change)
    if lengths[moved[0]].is_wall:
        depth = (found - given) * lengths[moved[0]].sign
        sentence = f"{label}The data fit far better with {words} about {abs(depth):.2g} further "
        if 0 < depth < _GIVE * run.radius:
            return Verdict(f"{sentence}out, as if it gave way. The answer allows for that.", False)
        sentence += "out" if depth > 0 else "in"
    else:
        sentence = (
            f"{label}The data fit far better with {words} near {found:.3g} than at the declared "
            f"{given:.3g}"
        )
    cure = "This answer infers the lengths. Measure it and what it touches, or give it a prior."
    return Verdict(f"{sentence}. {cure}", True)


def _changes(lengths: list[Length]) -> Iterator[tuple[str, Array]]:
    """Each length alone, all radii alike, and all walls alike."""
    signs, walls = (
        np.array([getattr(each, name) for each in lengths]) for name in ("sign", "is_wall")
    )
    yield from zip((each.words for each in lengths), np.eye(len(lengths)), strict=True)
    for words, marked in (("every radius", ~walls), ("every wall", walls)):
        if marked.sum() > 1:
            yield words, signs * marked


def _loosened(scene: Scene, lengths: list[Length], size: float) -> Scene:
    known, unknowns, belief = scene.known.copy(), list(scene.unknowns), scene.belief
    for column, words, _, is_wall in lengths:
        given = float(known[column])
        if is_wall:
            prior, table = dist.Normal(np.float64(given), size), given + size * SCORES
        else:  # a radius stays above zero
            spread = min(size / given, 1.0)
            prior, table = dist.LogNormal(np.log(given), spread), given * np.exp(spread * SCORES)
        unknowns.append(Unknown(words, prior, table[None], ([column],), False))
        known[column] = np.nan
    if belief is not None:
        covariances = np.array(
            [block_diag(own, np.eye(len(lengths))) for own in belief.covariances]
        )
        means = np.pad(belief.means, [(0, 0), (0, len(lengths))])
        belief = replace(belief, means=means, covariances=covariances)
    return replace(scene, known=known, unknowns=tuple(unknowns), belief=belief)

"""Checks the known radii and walls, by letting the fit move them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyro.distributions as dist

from scmdyn.abduction.jacobians import Point
from scmdyn.abduction.search import cautious_sds
from scmdyn.abduction.smoother import Fit, around, descend
from scmdyn.graph.parts import Ball, Wall
from scmdyn.graph.quantiles import SCORES
from scmdyn.graph.scene import Scene, Unknown
from scmdyn.model.state_space import Chain

_DOUBT, _WRONG = 0.25, 0.05  # of a radius: how far a length may move, and how far is a fault
_GAIN, _CURED = 12.0, 0.7  # the least fall in cost, and as a share of what noise leaves over


def wrong_lengths(chain: Chain, fit: Fit) -> Iterator[str]:
    run = chain.runs[0]
    lengths = dict(_known_lengths(run.scene))
    if not lengths or run.scene.timing == "step" or not np.any(fit.contacts):
        return
    known, columns = run.scene.known, list(lengths)
    size, count, added = _DOUBT * run.radius, len(chain.coordinates), np.zeros(len(lengths))
    runs = {r: replace(r, scene=_loosened(r.scene, columns, size)) for r in chain.runs}
    loose = Chain(list(runs.values()), chain.scales, np.append(chain.pooled, added == 0))
    loose = loose.skipping({runs[r]: skipped for r, skipped in chain.skipped.items()})
    path = [Point(np.insert(p.vector, count, added), p.control) for p in fit.path]
    path[0] = Point(path[0].vector, np.append(path[0].control, added))
    sds, tight = cautious_sds(chain), chain.with_correlation(0.0)
    before = descend(tight, around(tight, tight.stages, fit.path, sds), steps=6)
    after = descend(loose, around(loose, loose.stages, path, sds))
    moves = (loose.coordinates.values(after.path[1].vector[: count + len(added)]) - known)[columns]
    worst = int(np.argmax(np.abs(moves)))
    excess = before.cost - sum(len(stage.measurement) for stage in chain.stages) / 2
    cured = before.cost - after.cost > max(_GAIN, _CURED * excess)
    if cured and abs(moves[worst]) > _WRONG * run.radius:
        what, given = lengths[columns[worst]], known[columns[worst]]
        label = run.label if len(runs) == 1 else ""
        yield (
            f"{label}The data fit far better with {what} near {given + moves[worst]:.3g} than at "
            f"the declared {given:.3g}. Measure it and what it touches again, or give it a prior."
        )


def _known_lengths(scene: Scene) -> Iterator[tuple[int, str]]:
    for placement in (*scene.placed(Ball), *scene.placed(Wall)):
        name, columns = scene.nodes[placement.ends[0]], placement.columns
        if isinstance(placement.part, Ball):
            column, what = columns["radius"][0], f"the radius of body {name!r}"
        else:
            across = np.argmax(np.abs(np.nan_to_num(scene.known[columns["wall_normal"]], nan=1.0)))
            column, what = columns["wall_point"][across], f"the wall {name!r}"
        if np.isfinite(scene.known[column]):
            yield int(column), what


def _loosened(scene: Scene, columns: list[int], size: float) -> Scene:
    known, unknowns = scene.known.copy(), list(scene.unknowns)
    for column in columns:
        table, prior = known[column] + size * SCORES[None], dist.Normal(known[column], size)
        if column in scene.of_bodies("radius"):  # which stays above zero
            table = known[column] * np.exp(min(size / known[column], 1.0) * SCORES[None])
        unknowns.append(Unknown(f"length {column}", prior, table, ([column],), False))
    known[columns] = np.nan
    return replace(scene, known=known, unknowns=tuple(unknowns))

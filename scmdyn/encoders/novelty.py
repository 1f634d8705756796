"""A few traits of each run, and sentences for those beyond what training saw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.encoders.approaches import Approaches, Contacts
from scmdyn.encoders.corners import Corner
from scmdyn.encoders.tracks import Tracks
from scmdyn.graph.scene import Scene

_TAIL = 0.003  # the share of training runs beyond each end of a trait's range
_ABOVE, _BELOW = 1.25, 2.0  # the factors by which a run must pass an end; less is milder


class Trait(NamedTuple):
    """What to say when it is `low`, if anything, and when it is `high`."""

    name: str
    low: str
    high: str


TRAITS = (
    Trait(
        "noise",
        "Its position noise is {value:.2g} radii, and theirs was at least {limit:.2g}",
        "Its position noise is {value:.2g} radii, and theirs was at most {limit:.2g}",
    ),
    Trait(
        "speed",
        "Its bodies move {value:.2g} radii a frame, and theirs moved at least {limit:.2g}",
        "Its bodies move {value:.2g} radii a frame, and theirs moved at most {limit:.2g}",
    ),
    Trait("gaps", "", "It lacks {value:.0%} of its positions, and they lacked at most {limit:.0%}"),
    Trait("overlap", "", "The two ends of edge {edge} overlap by more than any of theirs did"),
    Trait("misfit", "", "Its paths curve or jump between impacts more than theirs did"),
    Trait(
        "conflict", "", "Its motion disagrees with the declared values and priors more than theirs"
    ),
)


class Traits(NamedTuple):
    values: Array  # [run, trait], none negative
    edge: Array  # [run], where the overlap is deepest


def traits_of(
    tracks: Tracks,
    contacts: Contacts,
    found: Approaches,
    corner: Corner,
    reading_run: Array,
    residual: Array,
) -> Traits:
    runs = len(tracks.seen)

    def mean(run: Array, values: Array, weights: Array) -> Array:
        """Shrunk towards zero, so that a run with few entries has no extreme mean."""
        return np.bincount(run, values * weights, runs) / (np.bincount(run, weights, runs) + 3)

    long = (corner.counts / 15) ** 3  # only long stretches show a curve, and no one of them decides
    misfit = mean(np.tile(found.run, 2), np.log(corner.misfit.clip(1, 2)).ravel(), long.ravel())
    allowed = 4 * tracks.noise[found.run] + 3 * found.slack + 0.02 * tracks.radius
    measured = tracks.located[found.run, found.frame, found.body]
    depth = -found.gap / allowed * (measured & measured[found.twin])
    overlap, edge, order = np.ones(runs), np.zeros(runs, np.intp), np.argsort(depth)
    np.maximum.at(overlap, found.run, depth)
    edge[found.run[order]] = contacts.edge[found.contact[order]]
    values = [
        tracks.noise / tracks.radius,
        tracks.speed / tracks.radius,
        1 - tracks.located.sum(axis=(1, 2)) / np.maximum(tracks.present.sum(axis=(1, 2)), 1),
        overlap,
        np.maximum(misfit, 0.1),  # the noise itself is not known to better than a tenth
        mean(reading_run, np.log(np.hypot(residual, 1)), np.ones(len(residual))),
    ]
    return Traits(np.column_stack(values), edge)


def ranges_of(kinds: Sequence[Trait], values: Array) -> dict[str, list[float]]:
    """The lowest and highest of each trait in the training runs, strays aside."""
    ends = np.quantile(values, [_TAIL, 1 - _TAIL], axis=0).T.tolist()
    return {name: pair for (name, _, _), pair in zip(kinds, ends, strict=True)}


def contents_of(scene: Scene) -> list[str]:
    """The kinds of part and of unknown that a scene has, in words."""
    parts = {f"a {type(p.part).__name__}" for p in scene.placements if p.edge is not None}
    parts |= {f"a {type(part).__name__}" for part, _ in scene.shapes if scene.cornered}
    parts |= {f"the variable {name!r}" for name in scene.variables}
    parts |= {f"the input {name!r}" for name in scene.inputs}
    unknown = {
        f"an unknown {name}"
        for name, parameter in scene.parameters.items()
        if any(np.isnan(scene.known[columns]).any() for columns in parameter.columns.values())
    }
    return [f"{scene.axes}-D motion", *sorted(parts), *sorted(unknown)]


def sentences(
    scene: Scene,
    traits: Traits,
    kinds: Sequence[Trait],
    ranges: dict[str, list[float]],
    contents: list[str],
) -> list[str]:
    """For each run, how it is unlike the training runs, or "" if it is like them."""
    new = [each for each in contents_of(scene) if each not in contents]

    def reason(values: Array, edge: int) -> str:
        if new:
            return f"It has {new[0]}, and they did not"
        for value, (name, too_low, too_high) in zip(values, kinds, strict=True):
            low, high = ranges[name]
            if too_low and value < low / _BELOW:
                return too_low.format(value=value, limit=low)
            if value > high * _ABOVE:
                label = scene.edge_labels[edge] if scene.edges else ""
                return too_high.format(value=value, limit=high, edge=label)
        return ""

    reasons = [reason(*each) for each in zip(*traits, strict=True)]
    opening = "This run is unlike those that the encoder was trained on: "
    return [f"{opening}{why[0].lower()}{why[1:]}." if why else "" for why in reasons]

"""Refuses states that the scene cannot be in, and mends those that it nearly can."""

import warnings

import numpy as np

from scmdyn._arrays import Array
from scmdyn._errors import InferenceWarning, InputError
from scmdyn.graph.geometry import Geometry
from scmdyn.graph.scene import Placement, Scene
from scmdyn.physics.wall import Wall

_ROUNDED = 1e-4  # of a length: what typed or single-precision coordinates may be off by
_SUNK = 0.02  # of a length: how far the rigid engine lets bodies sink into each other
_STRETCH = 0.05  # the share of its length that a rod is mended by without complaint


def resolved(
    scene: Scene,
    values: Array,
    state: Array,
    *,
    slack: Array | float = 0.0,
    warn: bool = True,
    measured: bool = False,
    time: float | None = None,
) -> Array:
    """`state` with rods holding and bodies just apart, unless most draws are far from that.

    `slack[draw, contact]` is an overlap that is excused, such as one that noise explains.
    A state that was `measured` may be any distance off, if the graph says to mend frames.
    `time` places the fixtures that move.
    """
    geometry, position = Geometry(scene), state[..., scene.position]
    stretch, _ = geometry.stretches(values, position)
    for rod, excess in zip(geometry.rods, stretch.T, strict=True):
        length = values[:, rod.columns["rod_length"][0]]
        if np.mean(np.abs(excess) > _STRETCH * length + np.max(slack, initial=0.0)) > 0.5:
            a, b = (scene.nodes[end] for end in rod.ends)
            raise InputError(
                f"This puts {a!r} and {b!r} {np.median(length + excess):.3g} apart, but the rod "
                f"between them is {np.median(length):.3g} long. Give positions that fit it, or "
                "change its rod_length, or cut it."
            )
    gaps, _ = geometry.gaps(values, position, state[..., scene.orientation], time)
    inside = gaps < -slack - (_SUNK if scene.rigid else _ROUNDED) * geometry.reaches(values)
    for index in np.argsort(-inside.mean(axis=0))[: inside.any(axis=0).sum()]:
        share, clash = inside[:, index].mean(), _words(scene, geometry.contacts[index])
        if share > 0.5 and not (measured and scene.mend_frames):
            raise InputError(
                f"This puts {clash}, by {-np.nanmedian(gaps[:, index]):.3g}. Move it clear, make "
                "it smaller, or cut that contact."
            )
        if warn:
            warnings.warn(
                f"This puts {clash} in {inside[:, index].sum()} of {len(gaps)} draws. "
                "There they are moved just apart.",
                InferenceWarning,
                stacklevel=2,
            )
    return geometry.settle(values, state, time)


def _words(scene: Scene, contact: Placement) -> str:
    a, b = contact.ends
    if any(wall.ends == (b,) for wall in scene.placed(Wall)):
        return f"body {scene.nodes[a]!r} beyond the wall {scene.nodes[b]!r}"
    return f"body {scene.nodes[a]!r} inside {scene.nodes[b]!r}"

"""Contact networks that begin as the textbook's laws, so that they can be used before any fit."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from scmdyn.graph.learned import with_training
from scmdyn.graph.scene import Scene
from scmdyn.learning.networks import OBLIQUITIES, STEADY, random_weights
from scmdyn.physics.neural import BIAS, FEATURES, GRIP, MODES, OBLIQUITY, OUTPUT, VELOCITY, Training
from scmdyn.physics.part import Part

_SLOPED = STEADY + 1  # the unit that is zero at the typical speed, and rises with it
# Prior sds of the logit of the restitution, and of the square root of the friction over `GRIP`.
_DOUBTS = np.array([0.5, 0.25])


class Coulomb(NamedTuple):
    """A restitution and a friction that do not depend on speed."""

    restitution: float
    friction: float


def with_textbook_laws(scene: Scene, laws: Mapping[Part, Coulomb], speed: float) -> Scene:
    """The scene's two contact networks, at most, give these `laws` on average.

    Their deviations change the level of each output, and its slope around that typical `speed`.
    """
    if not (count := len(scene.networks)):
        return scene
    rng = np.random.default_rng(0)
    weights = np.concatenate([random_weights(each, scene.axes, rng) for each in scene.networks])
    deviations = np.zeros((MODES, *weights.shape))
    for network, modes in zip(scene.networks, np.split(deviations, 2), strict=False):
        own, (restitution, friction) = weights[network.rows], laws[network.part]
        own[OUTPUT : OUTPUT + 2, STEADY] = logit(restitution), np.sqrt(friction) / GRIP - 1
        own[[VELOCITY, OBLIQUITY, BIAS], _SLOPED] = 1.0, 0.0, 0.0
        changes = [(output, unit) for output in range(2) for unit in (STEADY, _SLOPED)]
        for mode, (output, unit) in zip(modes, changes, strict=True):
            mode[network.first + OUTPUT + output, unit] = _DOUBTS[output]
    centre, spread = np.zeros((count, FEATURES)), np.full((count, FEATURES), speed)
    centre[:, VELOCITY] = speed
    centre[:, OBLIQUITY], spread[:, OBLIQUITY] = OBLIQUITIES
    ones = np.ones(count)
    return with_training(
        scene, Training(scene.axes, weights, deviations, centre, spread, ones, ones)
    )

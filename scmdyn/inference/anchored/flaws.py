"""How solids depart from the ideal in the motion that a forecast has to make up.

Kicks act at impacts alone. But whether a pile topples, and how far a block then slides and rolls,
is settled in lasting contacts. Each error here is a multiple of the run's `model_error`, so it
vanishes where the data show that the equations hold.
"""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.graph.scene import Scene
from scmdyn.graph.solids import Box
from scmdyn.inference.anchored.states import OFF_CENTRE, at_the_rim
from scmdyn.model.run import Run

_GRIP = 5.0  # the log of the factor by which a contact's friction is off
# A box's other corners absorb part of a kick, so it takes a larger one to make the same miss. And
# faces that are not quite flat carry it on less than their whole overlap, which shifts its balance.
_BOX_KICK, _BOX_BALANCE = 2.0, 3.0
_UNDER_WAY, _SETTLING = 0.25, 2.0  # a speed and a time, in units of gravity and a body's radius


class Flaws(NamedTuple):
    """Scores of the errors of friction `[draw, contact]`, and of place `[draw, body, axis]`."""

    grips: Array
    gives: Array

    @classmethod
    def drawn(cls, scene: Scene, draws: int, rng: np.random.Generator) -> "Flaws":
        shapes = (draws, len(scene.contacts)), (draws, len(scene.bodies), scene.axes)
        return cls(*map(rng.standard_normal, shapes))

    def rubbed(self, scene: Scene, values: Array, error: Array, fresh: Array) -> Array:
        """`values` with the errors of friction, as far as a contact's bodies are `fresh`."""
        values = values.copy()
        for contact, score in zip(scene.contacts, self.grips.T, strict=True):
            share = fresh[:, [end for end in contact.ends if end < len(scene.bodies)]].max(axis=1)
            values[:, contact.columns["friction"]] *= np.exp(_GRIP * error * share * score)[:, None]
        return values

    def yielded(self, run: Run, states: Array, time: Array, error: Array) -> Array:
        """`[draw, time, body, axis]` in radii: contacts give under a body that is under way.

        This is the displacement that the likelihood allows. It fades once the body has stopped.
        """
        scene, values = run.scene, run.typical_values
        radii, gravity = scene.radii(values), values[scene.parameters["gravity"].columns[None]]
        pace = np.maximum(np.sqrt(np.linalg.norm(gravity) * radii), run.speed)
        speed = np.nan_to_num(at_the_rim(scene, states, radii)[..., 2:].sum(axis=-1))
        shares = np.minimum(speed / (_UNDER_WAY * pace), 1.0)
        for frame, step in enumerate(np.diff(time), 1):
            fading = shares[:, frame - 1] * np.exp(-step * pace / (_SETTLING * radii))
            shares[:, frame] = np.maximum(shares[:, frame], fading)
        return shares[..., None] * (OFF_CENTRE * error[:, None, None] * self.gives)[:, None]


def gains(scene: Scene) -> Array:
    """`[2, body]`: the factors on each body's kicks, and on how far it is off balance."""
    boxes = [isinstance(part, Box) for part, _ in scene.shapes]
    return np.where(boxes, [[_BOX_KICK], [_BOX_BALANCE]], 1.0)

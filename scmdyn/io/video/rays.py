"""A ray caster for balls, boxes and cylinders. It needs no display and no OpenGL."""

from math import copysign, inf, sqrt

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.compiled.jit import entry, inline

BALL, BOX, CYLINDER = range(3)
_SAMPLES = 3  # along each side of a pixel, so that an edge shows where in the pixel it lies
_AMBIENT = 0.55

_Vector = tuple[float, float, float]


@inline
def _times(matrix: Array, x: float, y: float, z: float) -> _Vector:
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z,
    )


@inline
def _hit(shape: int, eye: Array, ray: _Vector) -> tuple[float, _Vector]:
    """How far along the ray it meets the unit shape, and the normal there.

    The shape is round in its first three, two or no axes, and lies within ±1 in the others.
    """
    rounded = 3 if shape == BALL else 2 if shape == CYLINDER else 0
    enters, leaves, normal = -inf, inf, (0.0, 0.0, 0.0)
    if rounded:
        a, b, c = 1e-30, 0.0, -1.0
        for axis in range(rounded):
            a, b, c = a + ray[axis] ** 2, b + ray[axis] * eye[axis], c + eye[axis] ** 2
        if b * b < a * c:
            return inf, normal
        root = sqrt(b * b - a * c)
        enters, leaves = (-b - root) / a, (-b + root) / a
        height = (eye[2] + enters * ray[2]) * (rounded == 3)
        normal = (eye[0] + enters * ray[0], eye[1] + enters * ray[1], height)
    for axis in range(rounded, 3):
        side, pace = -copysign(1.0, ray[axis]), 1 / (abs(ray[axis]) + 1e-30)
        near = (side * eye[axis] - 1) * pace
        leaves = min(leaves, near + 2 * pace)
        if near > enters:
            enters, normal = near, (side * (axis == 0), side * (axis == 1), side * (axis == 2))
    return (enters if 0 < enters < leaves else inf), normal


@entry
def paint(
    frame: Array,
    shapes: Array,
    colours: Array,
    boxes: Array,
    eyes: Array,
    rays: Array,
    lights: Array,
) -> Array:
    """Paint the bodies over `frame[row, column, 3]`, and return the pixels that each covers.

    A body lies within the pixels `boxes[body, start or stop, (column, row)]`. In the axes where
    it is a unit shape, the eye is at `eyes[body]`, the ray through a point of the frame is
    `rays[body] @ (column, row, 1)`, and a normal n is lit by `lights[body] @ n`.
    """
    areas, tint, share = np.zeros(len(shapes)), np.zeros(3), 1 / _SAMPLES**2
    for row in range(frame.shape[0]):
        for column in range(frame.shape[1]):
            covered = 0.0
            for sample in range(_SAMPLES**2):
                x = column + (sample % _SAMPLES + 0.5) / _SAMPLES
                y = row + (sample // _SAMPLES + 0.5) / _SAMPLES
                nearest, seen, light, tried = inf, -1, 0.0, False
                for body in range(len(shapes)):
                    box = boxes[body]
                    if box[0, 0] <= column < box[1, 0] and box[0, 1] <= row < box[1, 1]:
                        far, n = _hit(shapes[body], eyes[body], _times(rays[body], x, y, 1.0))
                        tried = True
                        if far < nearest:
                            nearest, seen = far, body
                            light = (
                                n[0] * lights[body, 0]
                                + n[1] * lights[body, 1]
                                + n[2] * lights[body, 2]
                            )
                if not tried:
                    break
                if seen >= 0:
                    shade = share * (_AMBIENT + (1 - _AMBIENT) * max(light, -0.3))
                    for channel in range(3):
                        tint[channel] += shade * colours[seen, channel]
                    areas[seen] += share
                    covered += share
            if covered:
                for channel in range(3):
                    frame[row, column, channel] = (
                        (1 - covered) * frame[row, column, channel] + tint[channel] + 0.5
                    )
                    tint[channel] = 0.0
    return areas

"""Standard scenes that break the model's assumptions."""

import numpy as np
import xarray as xr
from standard import NOISE, QUESTION, TIME, standard_scene

import scmdyn as sd

STEPS, FRICTION = 4, 0.02
_Scene = tuple[xr.Dataset, xr.Dataset, xr.Dataset]


def faulty_scene(scm: sd.SCM, seed: int) -> _Scene:
    """2% of the points thrown 20 sd off, and 20% of each track missing in two stretches."""
    factual, truth, counterfactual = standard_scene(scm, seed)
    rng, position = np.random.default_rng([seed, 2]), factual.position.values
    turn = rng.uniform(0, 2 * np.pi, position.shape[:2])
    thrown = rng.random(position.shape[:2]) < 0.02
    position[thrown] += 20 * NOISE * np.stack([np.cos(turn), np.sin(turn)], axis=-1)[thrown]
    for body in range(position.shape[1]):
        for start in np.sort(rng.integers(0, 81, 2)) + np.array([0, 10]):
            position[start : start + 10, body] = np.nan
    return factual, truth, counterfactual


def pymunk_scene(scm: sd.SCM, seed: int) -> _Scene:
    """Both runs from pymunk, with spin and a friction that the graph does not declare."""
    factual, truth, _ = standard_scene(scm, seed)
    noise, mass = factual.position - truth.position, dict(enumerate(truth.mass.values))
    seen, changed = (_pymunk(truth, masses) for masses in (mass, mass | QUESTION["mass"]))
    return seen[["position"]] + noise, truth, changed


def pymunk_states(scm: sd.SCM, seed: int) -> _Scene:
    """As `pymunk_scene`, but the factual run is pymunk's own positions and velocities."""
    _, truth, changed = pymunk_scene(scm, seed)
    return _pymunk(truth, dict(enumerate(truth.mass.values))), truth, changed


def _pymunk(truth: xr.Dataset, masses: dict) -> xr.Dataset:
    import pymunk

    space, corners = pymunk.Space(), [(-1, -1), (2, -1), (2, 2), (-1, 2)]
    space.collision_slop = 0.001
    shapes = [pymunk.Segment(space.static_body, corners[i - 1], corners[i], 1.0) for i in range(4)]
    balls = [pymunk.Body(m, pymunk.moment_for_circle(m, 0, 0.1)) for m in masses.values()]
    for ball, place, speed in zip(balls, truth.position[0], truth.velocity[0], strict=True):
        ball.position, ball.velocity = place.values.tolist(), speed.values.tolist()
        shapes.append(pymunk.Circle(ball, 0.1))
    for shape in shapes:  # pymunk multiplies the two shapes' values
        shape.elasticity, shape.friction = np.sqrt([float(truth.bounce), FRICTION])
    space.add(*balls, *shapes)
    frames = []
    for _ in TIME:
        frames.append([(*ball.position, *ball.velocity) for ball in balls])
        for _ in range(STEPS):
            space.step(TIME[1] / STEPS)
    position, velocity = np.split(np.array(frames), 2, axis=-1)
    return sd.trajectory(position, TIME, velocity=velocity)

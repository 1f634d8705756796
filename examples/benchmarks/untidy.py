"""Simulated air tables with the faults of real ones, where the masses and the pushes are known.

A hand launches one puck at another, and a rail may turn them back. The table pulls on each with a
force that varies slowly, their rims have friction, their markers are off centre, and the lens
distorts. The graph declares none of that.
"""

import argparse
import warnings
from math import log

import numpy as np
import pyro.distributions as dist
from results import save

import scmdyn as sd

RADIUS, RAIL, DURATION = 0.025, 0.2, 2.0
STEP, STEPS_A_FRAME = 2e-4, 20
PUSH = 0.3, 0.42  # when the hand acts
MEMORY, NOISE = 1.0, 3e-5  # of the table's force, in seconds; and the tracker's sd


def recording(seed: int):
    """The tracks, the ratio of the masses, and the `(body, start, end)` of each outside cause."""
    rng, causes = np.random.default_rng(seed), [(0, *PUSH)]
    mass, launch = np.array([1.0, np.exp(rng.normal(0, 0.4))]), rng.uniform(0.3, 0.6)
    bounce, friction, pull = rng.uniform(0.6, 0.95), rng.uniform(0, 0.2), rng.uniform(0.005, 0.04)
    position = np.array([-0.2, 1j * RADIUS * rng.uniform(-1.2, 1.2)])
    velocity, force = np.zeros(2, complex), np.zeros(2, complex)
    angle, spin, frames = np.zeros(2), np.zeros(2), []
    marker = rng.uniform(0, 0.01 * RADIUS, 2) * np.exp(2j * np.pi * rng.random(2))
    for step in range(round(DURATION / STEP)):
        time = step * STEP
        if step % STEPS_A_FRAME == 0:
            frames.append(position + marker * np.exp(1j * angle))
        force += -force * STEP / MEMORY + pull * (2 * STEP / MEMORY) ** 0.5 * _normal(rng, 2)
        velocity += force * STEP
        velocity[0] += (PUSH[0] <= time < PUSH[1]) * launch * STEP / (PUSH[1] - PUSH[0])
        position, angle = position + velocity * STEP, angle + spin * STEP
        normal = (position[1] - position[0]) / abs(position[1] - position[0])
        closing = (velocity[0] - velocity[1]) / normal
        if abs(position[1] - position[0]) < 2 * RADIUS and closing.real > 0:
            reduced, slip = 1 / np.sum(1 / mass), closing.imag + RADIUS * spin.sum()
            pressed = (1 + bounce) * reduced * closing.real
            rubbed = np.clip(reduced * slip / 3, -friction * pressed, friction * pressed)
            velocity += np.array([-1, 1]) * (pressed + 1j * rubbed) * normal / mass
            spin -= 2 * rubbed / (mass * RADIUS)
        for body in np.flatnonzero((position.real > RAIL) & (velocity.real > 0)):
            velocity[body] -= 1.7 * velocity[body].real
            causes.append((body, time, time))
    seen = np.array(frames)
    seen *= 1 + rng.uniform(-0.02, 0.02) * np.abs(seen / RAIL) ** 2
    seen += NOISE * _normal(rng, seen.shape)
    tracks = np.stack([seen.real, seen.imag], axis=-1)
    return sd.trajectory(tracks, np.arange(len(seen)) * STEP * STEPS_A_FRAME), mass[1], causes


def _normal(rng: np.random.Generator, shape) -> np.ndarray:
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def scored(seed: int) -> tuple:
    run, ratio, causes = recording(seed)
    mass, radius = [1.0, dist.LogNormal(0, 1)], dist.LogNormal(log(RADIUS), 0.05)
    scm = sd.systems.bouncing_balls(2, radius=radius, mass=mass, box=None)
    world = scm.abduct(run, draws=400, seed=seed)
    low, middle, high = world.posterior.mass.sel(body=1).quantile([0.05, 0.5, 0.95]).values
    spells = list(world.diagnostics.unexplained.itertuples())
    meets = [
        [spell.body == body and spell.start <= end and start <= spell.end for spell in spells]
        for body, start, end in causes
    ]
    counts = len(causes), np.any(meets, axis=1).sum(), (~np.any(meets, axis=0)).sum()
    return low <= ratio <= high, (high - low) / (2 * middle), not world.diagnostics.ok, *counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=100)
    parser.add_argument("--scenes", type=int, default=30)
    given = parser.parse_args()
    warnings.simplefilter("ignore", sd.InferenceWarning)
    rows = [scored(seed) for seed in range(given.first, given.first + given.scenes)]
    inside, width, flagged, causes, listed, false = np.transpose(rows)
    row = {
        "Data": "Simulated air tables",
        "Runs": len(rows),
        "True ratio inside the 90% interval": int(inside.sum()),
        "Its median half-width": f"{np.median(width):.1%}",
        "Outside causes listed": f"{listed.sum():.0f} of {causes.sum():.0f}",
        "False spells": int(false.sum()),
        "Flagged": int(flagged.sum()),
    }
    save("untidy", row)

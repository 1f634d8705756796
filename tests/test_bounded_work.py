"""A run that nothing explains is flagged, after little more work than a good one takes."""

import numpy as np
import pyro.distributions as dist
import pytest

import scmdyn as sd
from scmdyn.engines.compiled.engine import CompiledEngine

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

DRAWS_A_CALL = 100  # that take as long as the work around one call
TIME = np.arange(100) * 0.01


def five_balls(**changes):
    masses = [1.0] + [dist.LogNormal(0.0, 0.5)] * 4
    bounce = sd.Shared("bounce", dist.Uniform(0.6, 0.99))
    return sd.systems.bouncing_balls(5, radius=0.1, mass=masses, restitution=bounce, **changes)


def tracks(episodes=1, **changes):
    runs = five_balls(**changes).simulate(TIME, noise=0.005, episodes=episodes, seed=10_001)
    return runs.position.values


def work(position, **changes):
    """The calls of the engine in a query, each weighed by its draws, and the problems found."""
    calls, advance = [], CompiledEngine.advance

    def counted(engine, values, *arguments, **options):
        calls.append(1 + len(values) / DRAWS_A_CALL)
        return advance(engine, values, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CompiledEngine, "advance", counted)
        world = five_balls(**changes).abduct(sd.trajectory(position, TIME), seed=0)
        world.do(mass={2: 3.0}).predict()
    return sum(calls), " ".join(world.diagnostics.problems)


@pytest.fixture(scope="module")
def usual():
    calls, problems = zip(*map(work, tracks(3)), strict=True)
    assert not any(problems)
    return np.median(calls)


def test_tracks_from_different_runs_though_outside_causes_could_excuse_them(usual):
    calls, problems = work(np.einsum("btba->tba", tracks(5)))
    assert problems and calls < 5 * usual


def test_undeclared_gravity(usual):
    calls, problems = work(tracks(gravity=(0.0, -9.8))[0])
    assert "gravity" in problems and calls < 5 * usual


def test_walls_that_are_declared_too_far_out(usual):
    calls, problems = work(tracks()[0] + 0.25, box=(1.5, 1.5))
    assert "wall" in problems and calls < 5 * usual


def test_shuffled_frames(usual):
    calls, problems = work(np.random.default_rng(0).permutation(tracks()[0]))
    assert "frames are in order" in problems and calls < 5 * usual


def test_pure_noise_is_not_searched(usual):
    calls, problems = work(np.random.default_rng(0).uniform(0.1, 0.9, (len(TIME), 5, 2)))
    assert "little but noise" in problems and calls < 2 * usual

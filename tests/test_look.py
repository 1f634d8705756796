"""`scm.plot` shows tracks over the scene, and says where they clash."""

import matplotlib.pyplot as plt
import numpy as np
import pyro.distributions as dist
import pytest
from matplotlib.patches import Circle

import scmdyn as sd

TIME = np.arange(41) / 100
# Two balls of radius 0.05 fall side by side, and touch at time 0.2.
APART, HEIGHT = 0.05 + np.abs(TIME - 0.2), 0.9 - 4.9 * TIME**2
EXACT = np.stack([np.stack([0.5 + side * APART, HEIGHT], axis=1) for side in (-1, 1)], axis=1)
SEEN = EXACT + np.random.default_rng(0).normal(0, 0.001, EXACT.shape)


def look(position=SEEN, radius=0.05, bodies=None, box=(1, 1), **options):
    scm = sd.systems.bouncing_balls(2, radius=radius, gravity=(0, -9.8), box=box)
    return drawn(scm.plot(sd.trajectory(position, TIME[: len(position)], bodies=bodies), **options))


def drawn(ax):
    ax.figure.canvas.draw()
    plt.close(ax.figure)
    return ax, " ".join(t.get_text() for t in ax.texts if t.get_color() == "firebrick")


def test_a_scene_that_fits_is_drawn_to_size_without_complaint():
    ax, notes = look()
    assert not notes
    circles = [(*p.center, p.radius) for p in ax.patches if isinstance(p, Circle)]
    expected = [(*EXACT[frame, body], 0.05) for body in (0, 1) for frame in (0, 20)]
    np.testing.assert_allclose(circles, expected, atol=0.005)
    assert not look(radius=dist.Uniform(0.03, 0.12))[1]
    assert not look(axes=("time", "y"))[1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"position": SEEN * 1000}, "into the wall"),
        ({"position": SEEN * 1000, "box": None}, "tracks span"),
        ({"position": SEEN / 100}, "radii add up"),
        ({"radius": 0.1}, "radii add up to 0.2"),
        ({"radius": 0.025}, "Nothing touches"),
        ({"position": SEEN * [1, -1] + [0, 1]}, "against gravity"),
        ({"position": SEEN[..., [0, 0, 1]]}, "3 axes"),
        ({"position": SEEN[..., :1]}, "1 axes"),
        ({"position": SEEN[:, :1]}, "not the graph's"),
        ({"position": SEEN[:, [0, 1, 1]] + [[0, 0], [0, 0], [5, 0]]}, "not the graph's"),
        ({"position": SEEN[:1]}, "Nothing touches"),
    ],
)
def test_a_mistake_is_drawn_and_named(options, words):
    ax, notes = look(**options)
    assert words in notes
    x = options.get("position", SEEN)[..., 0]
    assert ax.get_xlim()[0] < x.min() < x.max() < ax.get_xlim()[1]


def test_a_rod_of_the_wrong_length():
    scm = sd.systems.chained_pendulums(1, length=0.5, floor=None)
    swing = 0.5 * np.stack([np.sin(TIME), -np.cos(TIME)], axis=1)[:, None]
    assert not drawn(scm.plot(sd.trajectory(swing, TIME)))[1]
    assert "are 50 apart" in drawn(scm.plot(sd.trajectory(100 * swing, TIME)))[1]


def test_episodes_and_absent_bodies():
    present = np.ones((2, len(TIME), 2), bool)
    present[0, :, 1] = False
    runs = sd.trajectory([SEEN * [[1], [9]], SEEN * 9], TIME, present=present)
    scm = sd.systems.bouncing_balls(2, radius=0.05)
    assert "into the wall" not in drawn(scm.plot(runs))[1]
    assert "into the wall" in drawn(scm.plot(runs, episode=1))[1]


def test_odd_names_stay_text():
    names = [r"$\nonsense$", "<b>"]
    ax, notes = look(bodies=names)
    assert set(names) <= {text.get_text() for text in ax.texts}
    assert "<b>" in notes

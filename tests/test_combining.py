"""Every part with every kind of body: simulated, abducted with a discrete unknown, and fitted."""

from functools import cache
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import xarray as xr

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

TIME, HALF, PULL, NOISE = np.arange(16) / 30, 0.05, 0.6, 2e-4
#: Each with its number of axes. All are as wide along x, so that a ball tells how they must move.
BODIES = {
    "Ball in a plane": (2, sd.Ball(HALF, 1.0)),
    "Box in a plane": (2, sd.Box((2 * HALF, 0.16), 1.0)),
    "Ball in space": (3, sd.Ball(HALF, 1.0)),
    "Box in space": (3, sd.Box((2 * HALF, 0.16, 0.12), 1.0)),
    "Cylinder": (3, sd.Cylinder(HALF, 0.16, 1.0)),
}


def drag(state):
    return -2.0 * state.velocity


def driven_drag(state, u):
    return -u * state.velocity


def parts(axes):
    """For each, what lies beside the body, and the other nodes with the parts of their edges."""

    def at(x, y=0.0):
        return (x, y, 0.0)[:axes]

    bounce, wall, pivot = sd.Contact(0.5), sd.Wall(at(0.3), at(-1.0)), sd.Pivot(at(0.0, 0.3))
    bow = [(0.3, -0.5), (0.3, 0.0), (0.3, 0.5)]
    level = sd.Variable(lambda u: -u, initial=2.0)
    return {
        "Wall": ((), {"other": (wall, bounce)}),
        "Segment": ((), {"other": (sd.Segment(at(0.3, -1), at(0.3, 1), radius=0.01), bounce)}),
        "Curve": ((), {"other": (sd.Curve(bow), bounce)}),
        "Sink": ((), {"other": (sd.Sink(at(0.45), 0.1), bounce)}),
        "Driven": ((), {"other": (sd.Driven(([0, 1], [at(0.4), at(0.0)]), 0.03), bounce)}),
        "Table": ((sd.Table(0.1),), {}),
        "Contact(stick=True)": ((), {"other": (wall, sd.Contact(0.5, stick=True))}),
        "Spring": ((), {"other": (pivot, sd.Spring(20.0, 0.3))}),
        "Maybe": ((), {"other": (pivot, sd.Maybe(sd.Spring(20.0, 0.3), 0.99))}),
        "Rod": ((), {"other": (pivot, sd.Rod(0.3, damping=0.1))}),
        "Rod(mass=...)": ((), {"other": (pivot, sd.Rod(0.3, mass=0.5))}),
        "Joint": ((), {"other": ((pivot, sd.Joint(0.1)), sd.Rod(0.3))}),
        "Force": ((sd.Force(drag),), {}),
        "Input": ((sd.Force(driven_drag),), {"u": (sd.Input(), None)}),
        "Variable": ((sd.Force(driven_drag),), {"u": (level, None)}),
        "NeuralForce": ((sd.NeuralForce(inputs=("velocity",)),), {}),
        "NeuralContact": ((), {"other": (wall, sd.NeuralContact())}),
    }


TAUGHT_BY = {"NeuralForce": "Force", "NeuralContact": "Wall"}
PAIRS = list(product(BODIES, parts(2)))


@cache
def refusals():
    """The pairs that the manual's table marks as refused."""
    page = Path(__file__).parents[1] / "docs" / "reference" / "combinations.md"
    lines = [line for line in page.read_text().splitlines() if line.startswith("|")]
    head, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    assert head[1:] == list(BODIES)
    assert {name for row in rows for name in row[0].split("`, `")} == set(parts(2))
    return {
        (body, name)
        for row in rows
        for name in row[0].split("`, `")
        for body, cell in zip(head[1:], row[1:], strict=True)
        if cell != "yes"
    }


def scm_of(body, part, pull=PULL):
    axes, shape = BODIES[body]
    beside, others = parts(axes)[part]
    graph = nx.DiGraph(gravity=(pull, 0.0, 0.0)[:axes])
    graph.add_node("body", part=(shape, *beside))
    for name, (node, edge) in others.items():
        graph.add_node(name, part=node)
        graph.add_edge(name, "body", **({} if edge is None else {"part": edge}))
    return sd.SCM(graph)


def simulated(body, part, noise=0.0):
    scm, axes = scm_of(body, part), BODIES[body][0]
    start = {"position": 0.0, "velocity": {"body": (1.0, 0.0, 0.0)[:axes]}}
    if "Ball" not in body:
        start["angular_velocity"] = 0.0
        start |= {"angle": 0.0} if axes == 2 else {"orientation": {"body": (1, 0, 0, 0)}}
    if part == "Input":
        start["input"] = {"u": xr.DataArray([1.0, 4.0], {"time": TIME[[0, -1]]})}
    run = scm.simulate(TIME, noise=noise, seed=0, **start)
    return run[sorted({"position", "angle", "orientation", "present", "u"} & set(run))]


@pytest.mark.parametrize(("body", "part"), PAIRS)
def test_a_pair_is_refused_as_the_manual_says_or_moves_as_a_ball_does(body, part):
    if (body, part) in refusals():
        with pytest.raises(sd.InputError):
            scm_of(body, part)
    elif part not in TAUGHT_BY:
        path = simulated(body, part).position.values[:, 0, :2]
        expected = simulated("Ball in a plane", part).position.values[:, 0]
        np.testing.assert_allclose(path, expected, atol=5e-4)
        assert not abs(path[-1, 0] - TIME[-1] - PULL * TIME[-1] ** 2 / 2) < 0.01


# Other tests fit and abduct balls with the rest, and a cylinder takes the path of a box in space.
SERVED = [
    (body, part)
    for body, part in PAIRS
    if (body, part) not in refusals()
    and ("Box" in body or part in ("Curve", "Contact(stick=True)"))
]


@pytest.mark.parametrize(("body", "part"), SERVED)
def test_a_pair_is_fitted_and_abducted_with_a_discrete_unknown(body, part):
    run = simulated(body, TAUGHT_BY.get(part, part), NOISE)
    if part in TAUGHT_BY:
        scm = scm_of(body, part).fit(run, steps=3, validation=0, seed=0)
    else:
        fitted = scm_of(body, part, dist.Normal(0.0, 1.0)).fit(run, seed=0)
        inputs = {"input": {"u": 1.0}} if part == "Input" else {}
        pulls = fitted.simulate(TIME[:2], episodes=20, seed=0, **inputs).gravity.sel(axis="x")
        vague = (body, part) == ("Box in space", "Rod(mass=...)")  # the posterior's sd is 0.11
        assert pulls.median() == pytest.approx(PULL, abs=0.2 if vague else 0.1)
        scm = scm_of(body, part, sd.OneOf([-PULL, PULL]))
    world = scm.abduct(run, draws=20, seed=0)
    if part not in TAUGHT_BY:
        assert (world.posterior.gravity.sel(axis="x") > 0).mean() > 0.9
    assert abs(world.predict().median.position - run.position).max() < 10 * NOISE

"""A `Force` in the compiled engine: against closed forms, and against the torch engine."""

import pickle
import warnings

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from engine_scenes import floor, known, scene_of, state_of
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

import scmdyn as sd
from scmdyn.engines.choice import engine_for
from scmdyn.engines.compiled.engine import CompiledEngine
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.graph.detaching import detached

engines = pytest.mark.parametrize("engine", [CompiledEngine, DifferentiableEngine])
BALL = sd.Ball(0.1, 1.0)


def on_a_line(function, time, position=0.0, velocity=0.0, engine=CompiledEngine):
    """The positions and the velocities of a unit mass."""
    scene = scene_of({0: (BALL, sd.Force(function))}, axes=1)
    state = np.array([[[position, velocity]]], float)
    return engine(scene).advance(known(scene), state, np.array(time, float)).states[0, :, 0].T


def scm_of(function, **parameters):
    graph = nx.Graph(gravity=(0.0,))
    graph.add_node("a", part=(BALL, sd.Force(function, parameters=parameters)))
    return sd.SCM(graph)


def drag(state, k):
    return -k * state.velocity.norm(dim=-1, keepdim=True) * state.velocity


def test_quadratic_drag_has_its_closed_form():
    time = np.arange(6) / 2
    run = scm_of(drag, k=3.0).simulate(time, position=0.0, velocity=2.0)
    assert_allclose(run.position[:, 0, 0], np.log1p(6 * time) / 3, rtol=1e-6)


@pytest.mark.parametrize("drive", [3.0, 6 * np.pi, 600 * np.pi])
def test_a_forced_oscillator_is_right_however_it_is_sampled(drive):
    """The faster two drives are zero at every stage of a step that lasts a frame."""
    time, gain = np.arange(4.0), 1 / (4 - drive**2)
    x, v = on_a_line(lambda state: torch.sin(drive * state.time) - 4 * state.position, time)
    size = abs(gain) * drive
    exact = gain * (np.sin(drive * time) - drive / 2 * np.sin(2 * time))
    assert_allclose(x, exact, atol=1e-4 * size)
    assert_allclose(v, gain * drive * (np.cos(drive * time) - np.cos(2 * time)), atol=1e-4 * size)


def test_a_forced_oscillator_is_right_in_torch_too():
    def driven(state):
        return 100 * torch.sin(6 * np.pi * state.time)

    x, _ = on_a_line(driven, [0, 1], engine=DifferentiableEngine)
    assert_allclose(x[1], 100 / (6 * np.pi), rtol=1e-4)


@pytest.mark.parametrize(
    "pulse",
    [
        lambda t: 1e3 * ((t > 0.4) & (t < 0.401)),
        lambda t: torch.where((t - 0.4005).abs() < 5e-4, 1e3, 0.0),
        lambda t: torch.exp(-(((t - 0.4005) / 1e-3) ** 2)) * 1e3 / np.sqrt(np.pi),
    ],
)
def test_a_short_pulse_between_frames_is_felt(pulse):
    x, v = on_a_line(lambda state: pulse(state.time).double(), [0, 1])
    assert_allclose([x[1], v[1]], [1 - 0.4005, 1], rtol=1e-5)


@pytest.mark.parametrize(
    ("engine", "frequency", "size"),
    [(CompiledEngine, 1e3, 1.0), (CompiledEngine, 1e3, 1e-4), (DifferentiableEngine, 60, 1.0)],
)
def test_a_stiff_spring_is_right(engine, frequency, size):
    x, _ = on_a_line(lambda state: -(frequency**2) * state.position, [0, 1], size, engine=engine)
    assert_allclose(x[1] / size, np.cos(frequency), atol=1e-3)


def test_an_oscillator_is_right_from_every_phase():
    """An estimate of the error may vanish by chance, and let a step of two radians pass."""
    phases = np.linspace(0, np.pi, 5000)
    scene = scene_of({0: (BALL, sd.Force(lambda state: -4 * state.position))}, axes=1)
    start = 0.01 * np.stack([np.cos(phases), -2 * np.sin(phases)], -1)[:, None]
    states = engine_for(scene).advance(known(scene, len(phases)), start, np.arange(2.0)).states
    assert_allclose(states[:, 1, 0, 0] / 0.01, np.cos(phases + 2), atol=1e-5)


def test_stiff_drag_reaches_its_terminal_velocity():
    x, v = on_a_line(lambda state: 1 - 1e5 * state.velocity, [0, 0.1, 0.2], velocity=1.0)
    assert_allclose(v[1:], 1e-5, rtol=1e-3)
    assert_allclose(x[1:], 1e-5 * (1 + np.array([0.1, 0.2])), rtol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda state: -1e20 * state.position,
        lambda state: -state.position.sign() / state.position**2,
    ],
    ids=["too stiff", "singular"],
)
def test_what_cannot_be_integrated_is_refused(function):
    with pytest.raises(sd.InputError, match="could not be integrated"):
        scm_of(function).simulate([0, 2], position=1.0, velocity=0.0)


def test_a_hard_wall_gives_back_the_speed():
    x, v = on_a_line(lambda state: 1e8 * torch.relu(-state.position), [0, 1], 0.5, -1.0)
    assert_allclose([x[1], v[1]], [0.5 - np.pi * 1e-4, 1], rtol=1e-4)


def test_a_narrow_barrier_is_not_passed_over():
    def barrier(state):
        return 1e3 * state.position.sign() * torch.relu(0.1 - state.position.abs())

    assert_allclose(on_a_line(barrier, [0, 3], -0.5, 1.0)[1], [1, -1], rtol=1e-4)


@pytest.mark.parametrize("direction", [torch.sign, lambda v: v / (v.abs() + 1e-9)])
def test_dry_friction_stops_a_body_and_holds_it(direction):
    x, v = on_a_line(lambda state: 1 - 3 * direction(state.velocity), np.arange(11) / 10, 0, 1.0)
    assert_allclose(x[5:], 0.25, atol=2e-4)
    assert_allclose(v[5:], 0, atol=1e-3)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(5, 32), nn.Tanh(), nn.Linear(32, 2))

    def forward(self, state):
        return self.layers(torch.cat([state.position, state.velocity, state.time], -1))


def attraction(state, strength, offset):
    along = state.other.position - state.position + offset
    reduced = 1 / (1 / state.mass + 1 / state.other.mass)
    return strength * reduced * along + 0.2 * (state.other.velocity - state.velocity)


@pytest.mark.parametrize("timing", ["event", "step"])
def test_the_engines_agree_among_rods_contacts_and_pivots(timing):
    def pull(**parameters):
        return sd.Force(attraction, parameters=parameters)

    nodes = {
        0: (sd.Ball(0.1, 2.0), sd.Force(Network()), sd.Force(drag, parameters={"k": 0.3})),
        1: (sd.Ball(0.1, 0.5), sd.Force(drag, parameters={"k": 0.1})),
        "pivot": sd.Pivot((0, 1)),
        "floor": floor(),
    }
    edges = {
        (0, 1): pull(strength=2.0, offset=(0.1, 0.2)),
        ("pivot", 1): pull(offset=(0.3, 0.0), strength=1.0),
        ("pivot", 0): sd.Rod(0.5),
        (1, "floor"): sd.Contact(0.8),
    }
    scene = scene_of(nodes, edges, gravity=(0, -9.8), timing=timing)
    start = known(scene), state_of(scene, [[0.3, 0.6], [1, 0.4]])[None], 5 + np.arange(11) / 20
    found, expected = (each(scene).advance(*start) for each in (engine_for, DifferentiableEngine))
    assert isinstance(engine_for(scene), CompiledEngine)
    assert found.hits.any()
    assert_allclose(found.states, expected.states, atol=1e-4)


@engines
def test_a_force_drags_a_puck_over_a_table(engine):
    push = sd.Force(lambda state: 4 * state.time * torch.tensor([1.0, 0.0]))
    scene = scene_of({0: (BALL, sd.Table(0.1, gravity=10.0), push)})
    states = engine(scene).advance(known(scene), np.zeros((1, 1, 4)), np.arange(11) / 20).states
    assert_array_equal(states[0, :5], 0)
    assert_allclose(states[0, -1, 0, 2], 2 * 0.25**2, rtol=1e-3)


@engines
@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda state: state.position.sum(-1), "returned the shape"),
        (lambda state: state.mass, "returned the shape"),
        (lambda state: (0.0, 1.0), "returned .*tuple"),
        (lambda state: state.velocity / state.velocity.norm(dim=-1, keepdim=True), "returned NaN"),
    ],
)
def test_a_bad_force_is_named(engine, function, words):
    ball, force = sd.Ball(0.1, 1.0), sd.Force(function)
    for scene, place in (
        (scene_of({"a": ball, "b": (ball, force)}), "node 'b'"),
        (scene_of({"a": ball, "b": ball}, {("a", "b"): force}), r"edge \('a', 'b'\)"),
    ):
        with pytest.raises(sd.InputError, match=f"{place} {words}"):
            engine(scene).advance(known(scene), np.zeros((1, 2, 4)), np.arange(2.0))


@engines
def test_a_draw_that_blows_up_is_nan_and_spares_the_others(engine):
    scene = scene_of({0: (sd.Ball(0.1, 1.0), sd.Force(lambda state: state.velocity**3))}, axes=1)
    state = state_of(scene, [[[0]], [[0]]], [[[0.5]], [[5.0]]])
    final = engine(scene).advance(known(scene, 2), state, np.arange(2.0)).states[:, 1]
    assert_allclose(final[0, 0, 1], 0.5 / np.sqrt(0.5), rtol=1e-5)
    assert np.isnan(final[1]).all()


def test_nan_on_the_way_names_the_node_and_the_place():
    with pytest.raises(
        sd.InputError, match=r"node 'a' returned NaN at time 0\.\d+, position \[1\."
    ):
        scm_of(lambda state: (1 - state.position).sqrt()).simulate([0, 2], position=0, velocity=1.0)


def test_nan_that_only_a_long_trial_step_meets_is_no_error():
    x, _ = on_a_line(lambda state: -state.position + 0 * (2 - state.position**2).sqrt(), [0, 9], 1)
    assert_allclose(x[1], np.cos(9), atol=1e-4)


def test_a_norm_over_all_draws_is_refused():
    with pytest.raises(sd.InputError, match="node 'a' mixes the draws"):
        scm_of(lambda state: -state.velocity.norm() * state.velocity).simulate([0, 1])


def test_a_force_that_tells_its_nodes_apart_stays_in_torch():
    force = sd.Force(lambda state: state.position.mean(-2, keepdim=True) - state.position)
    scene = scene_of({0: (BALL, force), 1: (BALL, force)}, axes=1)
    with pytest.warns(UserWarning, match="does not give the same values"):
        engine = engine_for(scene)
    states = engine.advance(known(scene), state_of(scene, [[1], [-1]])[None], np.arange(2.0)).states
    assert_allclose(states[0, 1, 0, 0], np.cos(1), atol=1e-5)


def test_what_cannot_be_traced_runs_in_torch_with_one_warning():
    def by_numpy(state):
        return torch.from_numpy(-state.position.numpy())

    scene = detached(scene_of({0: (BALL, sd.Force(by_numpy)), 1: BALL}, axes=1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [engine_for(each) for each in (scene, scene.without(bodies=[1]))]
    (message,) = (str(each.message) for each in caught)
    assert "node 0" in message
    assert f"line {by_numpy.__code__.co_firstlineno + 1} of {__file__}" in message
    start = known(scene), state_of(scene, [[1], [5]])[None], np.arange(2.0)
    assert_allclose(found[1].advance(*start).states[0, 1, 0, 0], np.cos(1), atol=1e-5)


def test_an_scm_sees_a_change_that_no_trial_input_would_show():
    switch = {"at": 1e6}
    scm = scm_of(lambda state: 1.0 * (state.time > switch["at"]))
    for at in (1e6 + 0.25, 1e6 + 0.75):
        switch["at"] = at
        run = scm.simulate([1e6, 1e6 + 1], position=0.0, velocity=0.0)
        assert_allclose(run.velocity[1], 1e6 + 1 - at, rtol=1e-5)


class Counted:
    calls = 0  # a class is not copied

    def __call__(self, state, k):
        Counted.calls += 1
        return drag(state, k)


def test_a_detached_scene_is_traced_once_for_all_masks_and_workers():
    force = sd.Force(Counted(), parameters={"k": 1.0})
    scene = detached(scene_of(dict.fromkeys(range(3), (BALL, force)), axes=1))
    engine_for(scene)
    calls = Counted.calls
    engine = pickle.loads(pickle.dumps(engine_for(scene.without(bodies=[0]))))
    states = engine.advance(known(scene), np.ones((1, 3, 2)), np.arange(2.0)).states
    assert Counted.calls == calls > 0
    assert_allclose(states[0, 1, :, 1], [1, 0.5, 0.5], rtol=1e-6)


def test_a_query_finds_a_forces_parameter_and_changes_it():
    scm, time = scm_of(drag, k=dist.LogNormal(0.0, 1.0)), np.arange(40) / 40
    run = scm.simulate(time, position=0.0, velocity=2.0, force_k=2.0, noise=0.001, seed=0)
    world = scm.abduct(run, draws=200, seed=0)
    assert_allclose(world.posterior.force_k.mean(), 2.0, rtol=0.05)
    forecast = world.do(force_k=0.5).predict()
    assert_allclose(forecast.mean.position[:, 0, 0], 2 * np.log1p(time), atol=0.03)


def test_frames_and_impacts_within_a_long_step_keep_to_the_closed_form():
    """Under a drag of k v², a ball covers log(1 + k v t) / k. The frames are uneven."""
    graph, time = nx.Graph(), np.cumsum([0, *np.random.default_rng(0).uniform(0.002, 0.02, 80)])
    drag = sd.Force(lambda state: -0.5 * state.velocity.abs() * state.velocity)
    graph.add_node(0, part=(sd.Ball(0.1, 1.0), drag))
    graph.add_node("wall", part=sd.Wall((0.6,), (-1.0,)))
    graph.add_edge(0, "wall", part=sd.Contact(0.8))
    found = sd.SCM(graph).simulate(time, position=[[0.0]], velocity=[[2.0]]).position[:, 0, 0]
    struck, rebound = np.expm1(0.25), 0.8 * 2.0 * np.exp(-0.25)
    back = 0.5 - 2 * np.log1p(0.5 * rebound * (time - struck))
    np.testing.assert_allclose(found, np.where(time < struck, 2 * np.log1p(time), back), atol=3e-6)

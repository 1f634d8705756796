"""What only the differentiable engine does: gradients, float32, two solvers and `Force`."""

import numpy as np
import pytest
import torch
from engine_scenes import box, chain, floor, known, scattered, scene_of, state_of, swung
from numpy.testing import assert_allclose
from torch import nn

import scmdyn as sd
from scmdyn.engines.differentiable.engine import DifferentiableEngine
from scmdyn.engines.differentiable.solvers import LayerSolver, Problem, fast_solver

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:cvxpylayers")
both_timings = pytest.mark.parametrize("timing", ["event", "step"])


def system(name, timing, draws=3, inertia=0.5):
    """A scene, states and times in which every draw has impacts."""
    rng = np.random.default_rng(3)
    if name == "box":
        scene = box([1, 2, 3, 4, 5], sd.Contact(0.8, 0.2), inertia=inertia, timing=timing)
        return scene, scattered(scene, draws, rng), np.linspace(0, 0.3, 16)
    rod = sd.Rod(0.7, mass=0.1, damping=0.01)
    scene = chain([0.3, 0.1, 0.2], sd.Contact(0.7, 0.2), rod=rod, timing=timing)
    return scene, swung(scene, draws, rng), np.linspace(0, 0.7, 36)


def gradients(engine, state, time, dtype=torch.float64):
    """The final states, and the gradients of a fixed mixture of them in values and state."""
    inputs = [
        torch.tensor(x, dtype=dtype, requires_grad=True)
        for x in (known(engine.scene, len(state)), state)
    ]
    final = engine.rollout(*inputs, time)[:, -1]
    assert final.dtype == dtype
    found = torch.autograd.grad((final * torch.tensor(mixture(state))).sum(), inputs)
    return final.detach().numpy(), *(x.numpy() for x in found)


def mixture(state):
    return np.random.default_rng(0).standard_normal(state.shape)


def check_against_differences(scene, state, time, tolerance):
    engine, values = DifferentiableEngine(scene), known(scene, len(state))
    _, of_values, of_state = gradients(engine, state, time)
    rng = np.random.default_rng(1)
    for moves_state in (False, True):
        d_values = values * rng.standard_normal(values.shape) * (not moves_state)
        d_state = rng.standard_normal(state.shape) * moves_state
        up, down = (
            engine.advance(values + h * d_values, state + h * d_state, time).states[:, -1]
            for h in (1e-6, -1e-6)
        )
        expected = ((up - down) / 2e-6 * mixture(state)).sum((1, 2))
        found = (of_values * d_values).sum(1) + (of_state * d_state).sum((1, 2))
        assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@both_timings
@pytest.mark.parametrize("name", ["box", "chain"])
def test_gradients_through_impacts_match_finite_differences(name, timing):
    scene, state, time = system(name, timing)
    assert DifferentiableEngine(scene).advance(known(scene, 3), state, time).hits.any(1).all()
    adaptive = (name, timing) == ("chain", "event")  # the lengths of steps carry no gradient
    check_against_differences(scene, state, time, 2e-3 if adaptive else 1e-5)


def test_gradients_through_bouncing_sliding_and_rolling():
    nodes = {0: sd.Ball(0.1, 1.0, inertia=0.4), "floor": floor()}
    scene = scene_of(nodes, {(0, "floor"): sd.Contact(0.2, 0.2)}, gravity=(0, -9.81))
    state = state_of(scene, [[[0, 0.13]]], (2, 0))
    check_against_differences(scene, state, np.linspace(0, 0.5, 11), 2e-3)


@pytest.mark.parametrize("time", [[0, 1.0], [0, 0.5, 1.0]], ids=["within", "on a frame"])
def test_the_time_of_impact_has_a_gradient(time):
    nodes = {0: sd.Ball(0.25, 1.0), "floor": floor(1)}
    scene = scene_of(nodes, {(0, "floor"): sd.Contact(0.5)}, axes=1)
    state = torch.tensor([[[0.75, -1.0]]], dtype=torch.float64, requires_grad=True)
    states = DifferentiableEngine(scene).rollout(torch.tensor(known(scene)), state, np.array(time))
    assert_allclose(torch.autograd.grad(states[0, -1, 0, 0], state)[0], [[[-0.5, -0.5]]])


@both_timings
@pytest.mark.parametrize("name", ["box", "chain"])
def test_float32_follows_float64(name, timing):
    scene, state, time = system(name, timing)
    engine = DifferentiableEngine(scene)
    single, double = gradients(engine, state, time, torch.float32), gradients(engine, state, time)
    for found, expected in zip(single, double, strict=True):
        assert_allclose(found, expected, atol=2e-3 * np.abs(expected).max())


def test_bounces_come_to_rest_in_float32():
    scene = box([1.0], sd.Contact(0.5, 0.3), inertia=0.5, gravity=(0, -9.81))
    state = state_of(scene, [[[0.2, 0.3]]], (0.3, 0))
    final, *found = gradients(DifferentiableEngine(scene), state, np.arange(21) / 20, torch.float32)
    assert_allclose(final[0, 0, [1, 3, 4, 5]], (0.1, 0.2, 0, -2), atol=1e-4)
    assert all(np.isfinite(x).all() for x in found)


@both_timings
def test_each_draw_may_have_its_own_times(timing):
    push = sd.Force(lambda state: torch.cos(3 * state.time) * torch.ones(2))
    scene = scene_of({0: (sd.Ball(0.1, 1.0), push)}, timing=timing)
    time = torch.tensor([[0.0], [2.0]]).double() + torch.tensor([[0.01], [0.02]]) * torch.arange(9)
    values, state = torch.tensor(known(scene, 2)), torch.zeros(2, 1, 4).double()
    speed = DifferentiableEngine(scene).rollout(values, state, time)[:, :, 0, 2]
    assert_allclose(speed, (torch.sin(3 * time) - torch.sin(3 * time[:, :1])) / 3, atol=1e-8)


def test_a_frame_of_step_timing_is_a_free_step_and_a_collision():
    scene, state, _ = system("box", "step", 20)
    equations = DifferentiableEngine(scene).bind(torch.tensor(known(scene, 20)))
    state = torch.tensor(state)
    free = equations.free_step(0.0, state, 0.1)
    assert_allclose(free, state + 0.1 * equations.derivative(0.0, state), atol=1e-12)
    after = equations.collide(0.1, free, 0.1)
    assert not torch.allclose(after, free)
    assert_allclose(after, equations.rollout(state, np.array([0, 0.1]))[:, 1], atol=1e-12)


def test_bad_options_are_refused():
    scene = scene_of({0: sd.Ball(0.1, 1.0)})
    with pytest.raises(sd.InputError, match="cvxpylayers"):
        DifferentiableEngine(scene, solver="cvxpy")
    with pytest.raises(sd.InputError, match="Times must increase"):
        DifferentiableEngine(scene).advance(known(scene), np.zeros((1, 1, 4)), np.array([1, 0]))


# The fast solver against the layer


@pytest.mark.parametrize("coulomb", [False, True], ids=["convex", "coulomb"])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_the_fast_solver_matches_the_layer(width, coulomb):
    rng, rows, slots = np.random.default_rng(width), 9, 3
    size = slots * width
    given = [
        rng.standard_normal((rows, size, 3 * size)),
        rng.standard_normal((rows, size)) - 0.5,
        rng.uniform(0.05, 0.6, (rows, slots)),
        rng.uniform(0, 0.02, (rows, slots)),
    ]
    used = torch.arange(slots) <= torch.arange(rows)[:, None] % slots
    weights = torch.tensor(rng.standard_normal((rows, size)))

    def solved(solver):
        root, *rest = inputs = [torch.tensor(x, requires_grad=True) for x in given]
        impulse = solver(Problem(root @ root.mT, *rest, used), coulomb=coulomb)
        found = torch.autograd.grad((impulse * weights).sum(), inputs, materialize_grads=True)
        return impulse.detach(), found

    (fast, of_fast), (layer, of_layer) = solved(fast_solver), solved(LayerSolver())
    assert_allclose(fast, layer, atol=1e-7)
    for found, expected in zip(of_fast, of_layer, strict=True):
        assert_allclose(found, expected, atol=1e-4 * expected.abs().max() + 1e-9)


@pytest.mark.parametrize(("name", "timing"), [("box", "step"), ("chain", "step"), ("box", "event")])
def test_rollouts_match_those_through_the_layer(name, timing):
    # A ball that spins in a corner has redundant contacts, and its impulses are not unique.
    scene, state, time = system(name, timing, 2, inertia=None)
    fast = gradients(DifferentiableEngine(scene), state, time)
    layer = gradients(DifferentiableEngine(scene, solver="cvxpylayers"), state, time)
    assert_allclose(fast[0], layer[0], atol=1e-5)
    for found, expected in zip(fast[1:], layer[1:], strict=True):
        assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


# Force


def advanced(scene, state, time):
    time = np.array(time, dtype=float)
    return DifferentiableEngine(scene).advance(known(scene), state[None], time).states[0]


def test_a_force_on_nodes_has_its_own_parameters_and_sets_the_step():
    def tether(state, k, centre):
        return -k * state.mass * (state.position - centre)

    nodes = {
        i: (sd.Ball(0.1, 2.0), sd.Force(tether, parameters={"k": k, "centre": (1.0, i)}))
        for i, k in enumerate([4.0, 100.0])
    }
    scene = scene_of(nodes)
    final = advanced(scene, state_of(scene, [[2, 0], [1, 3]]), [0, 0.5, 1])[-1]
    assert_allclose(final[:, :2], [[1 + np.cos(2), 0], [1, 1 + 2 * np.cos(10)]], atol=1e-4)


@pytest.mark.parametrize("far", [sd.Ball(0.1, 3.0), sd.Pivot((1, 0))], ids=["ball", "pivot"])
def test_a_force_on_an_edge_acts_as_the_spring_that_it_copies(far):
    def spring(state, k):
        along = state.position - state.other.position
        direction = along / along.norm(dim=-1, keepdim=True)
        stretching = (direction * (state.velocity - state.other.velocity)).sum(-1, keepdim=True)
        return -k * (along - 0.5 * direction) - 0.3 * stretching * direction

    found = []
    for part in (sd.Force(spring, parameters={"k": 8.0}), sd.Spring(8.0, 0.5, damping=0.3)):
        scene = scene_of({"far": far, 0: sd.Ball(0.1, 1.0)}, {("far", 0): part}, timing="step")
        state = state_of(scene, [[1, 0], [0, 0.2]][-len(scene.bodies) :], (0, 1))
        found.append(advanced(scene, state, np.arange(20) / 20))
    assert_allclose(*found, atol=1e-12)


def test_a_masked_force_is_not_called():
    nodes = {0: sd.Ball(0.1, 1.0), 1: sd.Ball(0.1, 1.0)}
    scene = scene_of(nodes, {(0, 1): sd.Force(lambda state: 1 / 0)}).without(edges=[0])
    assert not advanced(scene, np.zeros((2, 4)), [0, 1]).any()


def test_a_force_may_differentiate_its_own_potential():
    def downhill(state):
        with torch.enable_grad():
            position = state.position.detach().requires_grad_()
            return -torch.autograd.grad((position**2).sum() / 2, position)[0]

    scene = scene_of({0: (sd.Ball(0.1, 1.0), sd.Force(downhill))}, axes=1)
    assert_allclose(advanced(scene, state_of(scene, [[1]]), [0, 1])[-1, 0, 0], np.cos(1), 1e-5)


class Tether(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(-4 * torch.eye(2))
        self.register_buffer("turn", torch.eye(2))

    def forward(self, state):
        return nn.functional.linear(state.position, self.weight) @ self.turn


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_float32_module_runs_in_float64_and_is_left_as_it_was(wrapped):
    module = Tether()
    weight = module.weight
    force = sd.Force((lambda state: module(state)) if wrapped else module)
    scene = scene_of({0: (sd.Ball(0.1, 1.0), force)}, timing="step")
    values, state = torch.tensor(known(scene)), torch.tensor(state_of(scene, [[[1, 0]]]))
    final = DifferentiableEngine(scene).rollout(values, state, np.arange(101) / 200)[0, -1, 0, 0]
    final.backward()
    assert_allclose(final.item(), np.cos(1), atol=1e-9)
    assert_allclose(weight.grad[0, 0], np.sin(1) / 8, rtol=1e-4)
    assert module.weight is weight
    assert weight.dtype == module.turn.dtype == torch.float32

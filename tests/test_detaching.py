"""Nothing that users do to their own objects afterwards changes a world, in memory or in a file."""

import pickle
import sys
import threading
from concurrent.futures import Executor, Future
from functools import partial

import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose
from saved_samples import TIME, Drag, collision, dragged, slowing

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

LATER = TIME[:9]
RATE = 2.0
SETTINGS = {"k": np.array(2.0)}


def assert_slows_as_it_did(world):
    assert_allclose(world.predict(LATER).mean.position[:, 0, 0], slowing(LATER), atol=1e-3)


def by_global(state):
    return -RATE * state.velocity


def by_helper(state):
    return torch.stack([by_global(state) for _ in range(1)]).sum(0)


def by_setting(state):
    return -float(SETTINGS["k"]) * state.velocity


def by_argument(state, module):
    return module(state)


def closing_over(module):
    lock = threading.Lock()  # which cannot be copied

    def drag(state):
        with lock:
            return module(state)

    return drag


WRAPPERS = {
    "Drag": lambda module: module,
    "forward": lambda module: module.forward,
    "by_argument": lambda module: partial(by_argument, module=module),
    "drag": closing_over,
    "lambda": lambda module: lambda state, own=module: own(state),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_world_and_its_file_keep_the_weights(name, tmp_path):
    module, fresh = Drag(2.0), Drag()
    world = dragged(WRAPPERS[name](module))
    module.k.data.fill_(5.0)
    world.save(tmp_path / "world")
    loaded = sd.load(tmp_path / "world", functions={name: WRAPPERS[name](fresh)})
    assert fresh.k == 0
    fresh.k.data.fill_(7.0)
    assert_slows_as_it_did(world)
    xr.testing.assert_identical(*(each.predict(LATER).draws for each in (world, loaded)))


def test_a_world_keeps_the_variables_that_a_function_reads(monkeypatch):
    k = torch.ones((), requires_grad=True) * 2
    worlds = [dragged(f) for f in (by_helper, by_setting, lambda state: -k * state.velocity)]
    monkeypatch.setattr(sys.modules[__name__], "RATE", 5.0)
    monkeypatch.setitem(SETTINGS, "k", np.array(5.0))
    k.data.fill_(5.0)
    for world in worlds:
        assert_slows_as_it_did(world)


def test_what_cannot_be_copied_is_noticed():
    class Air:
        k = 2.0

    world = dragged(lambda state: -Air.k * state.velocity)
    Air.k = 5.0
    with pytest.raises(sd.InputError, match="on node 0 gives other values"):
        world.predict()
    Air.k = 2.0
    assert_slows_as_it_did(world)


def test_a_function_still_travels_to_a_worker():
    class Elsewhere(Executor):
        def submit(self, *work):
            function, task = pickle.loads(pickle.dumps(work))
            future = Future()
            future.set_result(pickle.loads(pickle.dumps(function(task))))
            return future

    assert_slows_as_it_did(dragged(by_helper, executor=Elsewhere()))


def test_an_scm_follows_its_modules_and_saves_each_one(tmp_path):
    modules, graph = [Drag(), Drag()], nx.Graph(gravity=(0.0,))
    for body, module in enumerate(modules):
        graph.add_node(body, part=(sd.Ball(0.1, 1.0), sd.Force(module)))
    scm = sd.SCM(graph)
    for module, k in zip(modules, (2.0, 3.0), strict=True):
        module.k.data.fill_(k)
    scm.save(tmp_path / "scm")
    loaded = sd.load(tmp_path / "scm", functions=dict.fromkeys(["Drag", "Drag_2"], Drag()))
    for each in (scm, loaded):
        run = each.simulate(LATER, position=0, velocity=1.0)
        assert_allclose(run.position[..., 0].T, [slowing(LATER, k) for k in (2, 3)], atol=1e-4)


@pytest.mark.parametrize(
    "other",
    [
        lambda state: -2.02 * state.velocity,
        lambda state: -2 * state.velocity + (state.time > 0.3),
        lambda state: -2 * state.velocity * (state.position < 0.1),
        lambda state: state.speed,
    ],
)
def test_load_notices_another_function(other, saved):
    with pytest.raises(sd.InputError, match="on node 0 gives other forces"):
        sd.load(saved, functions={"by_global": other})


def test_load_takes_the_same_force_written_otherwise(saved):
    assert_slows_as_it_did(sd.load(saved, functions={"by_global": Drag(2.0)}))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "world"
    dragged(by_global).save(path)
    return path


def scribble(data):
    for variable in data.variables.values():
        if variable.dtype.kind == "f" and variable.values.flags.writeable:
            variable.values[...] = 7.0


def test_nothing_that_went_in_or_came_out_reaches_a_world(tmp_path):
    def tensor(value):
        return torch.tensor(value, dtype=torch.float64)

    mass, noise = dist.LogNormal(tensor(0.0), tensor(0.7)), dist.LogNormal(tensor(-7.0), 0.5)
    radius, gravity, heavier = np.array(0.1), [0.0], {7: np.array(3.0)}
    graph = nx.Graph(gravity=gravity)
    graph.add_node("$x_1$", part=sd.Ball(radius, 1.0))
    graph.add_node(7, part=[sd.Ball(0.1, mass)])
    graph.add_edge("$x_1$", 7, part=sd.Contact(0.8))
    scm, run, noises = sd.SCM(graph), collision(), {"position": noise}
    world = scm.abduct(run, draws=40, noise=noises, seed=0).do(mass=heavier)

    def answers(world):
        later = world.abduct(collision(seed=1), seed=0), world.update(collision(seed=1), seed=0)
        return [world.predict(noise=True).draws, *(each.posterior for each in (world, *later))]

    before = answers(world)
    kept = [each.copy(deep=True) for each in before]
    scm.fit(collision(4.0), steps=2, seed=0)
    arviz = world.to_arviz()
    groups = ("posterior", "observed_data", "sample_stats")
    for data in (*before, run, *(xr.Dataset(arviz[name].data_vars) for name in groups)):
        scribble(data)
    mass.loc.add_(1)
    noise.loc.add_(1)
    radius += 0.05
    gravity[0], noises["position"] = -9.8, 0.1
    heavier[7] += 1
    graph.nodes[7]["part"].append(sd.Joint(1.0))
    graph.remove_edge("$x_1$", 7)
    world.save(tmp_path / "world")
    for each in (world, sd.load(tmp_path / "world")):
        for now, then in zip(answers(each), kept, strict=True):
            xr.testing.assert_identical(now, then)

"""The six laws that make an answer a counterfactual and not a fresh simulation."""

import os
import random
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import TIME, relay, three_balls
from scipy import stats

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

seeds, bodies = st.integers(0, 10_000), st.integers(0, 2)
few = settings(max_examples=6)


def random_world(seed, scm=None, noise=0.003):
    scm = scm or three_balls()
    run = scm.simulate(TIME / 2, noise=noise, seed=seed)
    return run, scm.abduct(run, draws=200, seed=seed)


@few
@given(seeds, st.sampled_from(["balls", "pendulum"]))
def test_consistency(seed, system):
    pendulum = sd.systems.chained_pendulums(2, mass=[1.0, dist.LogNormal(0.0, 0.5)])
    run, world = random_world(seed, pendulum if system == "pendulum" else None)
    errors = world.predict().draws.position - run.position
    assert np.sqrt(np.square(errors).mean()) < 1.3 * 0.003
    assert abs(errors.mean("draw")).max() < 5 * 0.003


@few
@given(seeds, bodies, st.sampled_from(["mass", "velocity", "remove"]))
def test_locality(seed, body, kind):
    _, world = random_world(seed)
    change = [body] if kind == "remove" else {body: sd.scale(0.5)}
    factual, changed = world.predict(), world.do(**{kind: change}).predict()
    # Another body's impact splits a step elsewhere, which changes the rounding.
    differs = ~(abs(factual.draws.position - changed.draws.position) < 1e-9).all("axis").values
    both = pd.concat([factual.contacts, changed.contacts]).sort_values("time")
    for draw in range(len(differs)):
        impacts = both[both.draw == draw]
        reached = {body: 0.0}
        for time, a, b in impacts[["time", "a", "b"]].itertuples(index=False):
            if a in reached or b in reached:
                reached |= {end: time for end in (a, b) if end in range(3) and end not in reached}
        for other in range(3):
            assert not differs[draw, reached.get(other, np.inf) > TIME / 2, other].any()


def test_an_intervention_does_reach_the_bodies_it_touches():
    scm = three_balls()
    world = scm.abduct(relay(scm), draws=200, seed=0)
    moved = abs(world.do(mass={2: 3.0}).predict().draws - world.predict().draws).position
    assert moved.sel(time=slice(0, 0.4)).max() == 0
    assert moved.isel(time=-1).sel(body=[1, 2]).max("axis").min() > 0.005


@few
@given(seeds, bodies, st.sampled_from([None, 0.1, 0.205]))
def test_removal_is_masking(seed, body, at):
    _, world = random_world(seed)
    edges, others = list(three_balls().graph.edges(body)), [b for b in range(3) if b != body]
    removed, cut = (
        world.do(**mask, at=at).predict().draws.position
        for mask in ({"remove": [body]}, {"cut": edges})
    )
    xr.testing.assert_equal(removed.sel(body=others), cut.sel(body=others))
    assert removed.sel(body=body, time=slice(at, None)).isnull().all()


def declared(names=(0, 1, 2), order=(0, 1, 2), metre=1.0, kilogram=1.0):
    graph, bounce = nx.Graph(), sd.Shared("bounce", dist.Uniform(0.6, 0.99))
    for body in order:
        mass = dist.LogNormal(float(np.log(kilogram)), 0.5) if body else kilogram
        graph.add_node(names[body], part=sd.Ball(0.1 * metre, mass))
    graph.add_edges_from(list(nx.non_edges(graph)), part=sd.Contact(bounce))
    return sd.SCM(graph)


def assert_alike(one, other):
    """Two samples over `draw` agree in mean and spread, to within Monte Carlo error."""
    spread = one.std(axis=0)
    assert (abs(one.mean(axis=0) - other.mean(axis=0)) < 0.4 * spread).all()
    np.testing.assert_allclose(other.std(axis=0), spread, rtol=0.3)


@pytest.fixture(scope="module")
def reference():
    run = relay(declared())[["position"]]
    return run, declared().abduct(run, seed=0).do(mass={2: 3.0}).predict().draws.position.values


@few
@given(seeds, st.permutations(range(3)), st.permutations(["a", "b", 7]))
def test_symmetry_under_renaming_and_reordering(reference, seed, order, names):
    run, expected = reference
    renamed = sd.trajectory(run.position[:, ::-1], TIME, bodies=names[::-1])
    forecast = declared(names, order).abduct(renamed, seed=seed).do(mass={names[2]: 3.0}).predict()
    assert_alike(expected, np.stack([forecast.draws.position.sel(body=n) for n in names], axis=2))


@few
@given(seeds, *[st.floats(-4, 4).map(lambda power: 10**power)] * 3)
def test_symmetry_under_units_and_the_scale_of_mass(reference, seed, metre, second, kilogram):
    run, expected = reference
    converted = sd.trajectory(run.position * metre, (TIME + 5) * second)
    world = declared(metre=metre, kilogram=kilogram).abduct(converted, seed=seed)
    assert_alike(expected, world.do(mass={2: 3 * kilogram}).predict().draws.position.values / metre)


@few
@given(seeds, st.floats(0.2, 1.5))
def test_ignorance_shows(seed, spread):
    scm = sd.systems.bouncing_balls(
        3, mass=[1.0, *[dist.LogNormal(0.0, spread)] * 2], restitution=dist.Beta(4.0, 2.0), box=None
    )
    position, velocity = [[0, 0], [0.5, 0.05], [0, 3]], [[1, 0], [0, 0], [0.3, 0]]
    run = scm.simulate(TIME, position=position, velocity=velocity, noise=0.002, seed=seed)
    posterior = scm.abduct(run, seed=seed).posterior
    bounce = posterior.restitution.where(posterior.edge_b == 2, drop=True).isel(edge=0)
    for draws, prior in (
        (posterior.mass.sel(body=2), stats.lognorm(spread)),
        (bounce, stats.beta(4, 2)),
    ):
        assert stats.kstest(draws.values.ravel(), prior.cdf).statistic < 0.1
    assert np.log(posterior.mass.sel(body=1)).std() < spread / 2


def answer(seed):
    _, world = random_world(seed)
    change = {1: dist.LogNormal(0.0, 0.3)}
    return world.do(mass=change).predict(np.arange(2000) * 3e-4, noise=True).draws.position.values


@settings(max_examples=3)
@given(seeds)
def test_same_seed_same_answer_and_no_global_state(seed):
    def globals_():
        legacy = np.random.get_state()[1].tobytes()  # noqa: NPY002
        torch_state = torch.get_rng_state().numpy().tobytes(), torch.get_num_threads()
        return legacy, torch_state, random.getstate(), list(pyro.get_param_store())

    before, first = globals_(), answer(seed)
    assert globals_() == before
    pyro.set_rng_seed(seed + 1)
    np.testing.assert_array_equal(answer(seed), first)
    assert not np.array_equal(answer(seed + 1), first)


def test_same_answer_on_any_number_of_threads():
    script = "import test_laws, zlib; print(zlib.crc32(test_laws.answer(3).tobytes()))"
    found = {
        subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", script],
            cwd=os.path.dirname(__file__),
            env=os.environ | {f"{name}_NUM_THREADS": threads for name in ("NUMBA", "OMP")},
        )
        for threads in ("1", "3")
    }
    assert len(found) == 1

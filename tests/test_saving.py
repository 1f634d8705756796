import dataclasses
import datetime
import enum
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import save_file
from saved_samples import (
    FOLDER,
    TIME,
    Drag,
    beads,
    coasting,
    collision,
    slowing,
    with_small_encoder,
)
from scenes import head_on
from torch.distributions import Distribution, constraints, transforms

import scmdyn as sd
from scmdyn.encoders.amortized import Encoder
from scmdyn.graph.quantiles import quantiles
from scmdyn.learning.priors import BoundedNormal
from scmdyn.model.run import Run
from scmdyn.model.scales import Scales
from scmdyn.parameters.domains import REAL
from scmdyn.physics.part import Part
from scmdyn.saving import container, recipes
from scmdyn.saving.values import Reader, Writer

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

VERSIONS = range(1, container.VERSION + 1)


def assert_same(a, b, where="it"):
    """Walks every field, so that one which is added and not saved fails here."""
    assert type(a) is type(b), where
    if isinstance(a, xr.Dataset | xr.DataArray):
        xr.testing.assert_identical(a, b)
    elif isinstance(a, np.ndarray | torch.Tensor):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), where
        assert_array_equal(a, b, where)
    elif isinstance(a, Distribution):
        assert (a.batch_shape, a.event_shape) == (b.batch_shape, b.event_shape), where
        assert repr(a) == repr(b), where
    elif isinstance(a, nx.Graph):
        assert_same(*([g.graph, [*g.nodes.data()], [*g.edges.data()]] for g in (a, b)), where)
    elif isinstance(a, Encoder):
        assert_same(*([e.settings, e.weights()] for e in (a, b)), where)
    elif isinstance(a, Scales):
        assert_allclose(a._quantiles.table[:, 400:-400], b._quantiles.table[:, 400:-400], 1e-6)
        assert_same(*({**vars(s), "_quantiles": None} for s in (a, b)), where)
    elif isinstance(a, np.random.SeedSequence):
        assert_same(a.generate_state(4), b.generate_state(4), where)
    elif isinstance(a, sd.SCM):
        assert_same(vars(a), vars(b), where)
    elif dataclasses.is_dataclass(a):
        for field in dataclasses.fields(a):
            name = "knots" if isinstance(a, Run) and field.name == "splits" else field.name
            if name != "traces":  # a cache
                assert_same(getattr(a, name), getattr(b, name), f"{where}.{name}")
    elif isinstance(a, Mapping):
        assert_same(list(a), list(b), where)
        for key in a:
            assert_same(a[key], b[key], f"{where}[{key!r}]")
    elif isinstance(a, list | tuple):
        assert len(a) == len(b), where
        for index, pair in enumerate(zip(a, b, strict=True)):
            assert_same(*pair, f"{where}[{index}]")
    else:
        assert a == b or (a != a and b != b), where


@pytest.fixture
def path(tmp_path):
    return tmp_path / "it.scmdyn"


@pytest.fixture
def reloaded(path):
    def reloaded(thing, **options):
        thing.save(path)
        loaded = sd.load(path, **options)
        assert_same(thing, loaded)
        if isinstance(thing, sd.World):
            assert_same(thing.posterior, loaded.posterior)
            later = np.linspace(0.1, 1.2, 6)
            assert_same(*(each.predict(later, noise=True) for each in (thing, loaded)))
        assert repr(thing) == repr(loaded)
        return loaded

    return reloaded


@pytest.fixture(scope="module")
def world():
    return beads().abduct(collision(), draws=40, seed=0)


def copied(value):
    writer = Writer()
    text = json.dumps([writer(value, "it"), writer.objects], allow_nan=False)
    node, objects = json.loads(text)
    return Reader(writer.arrays, objects, {})(node)


def rewritten(path, change, source="world-1.scmdyn"):
    """A sample with another description, and the right checksum."""
    version, description, arrays = container.read(FOLDER / source)
    change(description)
    with mock.patch.object(container, "VERSION", version):
        container.write(path, description, arrays)
    return path


# What comes back


def test_an_scm_with_every_part(reloaded):
    nan, key = float("nan"), ("a", np.int64(1))
    wide, neural = sd.Shared("wide", dist.Uniform(0.05, 0.1)), sd.NeuralForce(latent=1)
    graph = nx.Graph(gravity=(0, dist.Normal(-9.8, 0.2)), name="<b>", type=nan)
    graph.add_node("type", part=(sd.Pivot(np.array([0.0, 1.0])), sd.Joint(1e-3)), colour="red")
    graph.add_node(key, part=[sd.Ball(wide, sd.OneOf([1, 2, 3], [1, 5, 7]), inertia=0.5), neural])
    graph.add_node(2.5, part=sd.Wall(torch.zeros(2), [0, 1]))
    graph.add_node("=A1", part=(sd.Ball(wide, np.float32(0.1)), neural, sd.NeuralForce(latent=1)))
    graph.add_edge("=A1", 2.5, part=sd.NeuralContact())
    graph.add_edge("=A1", key, part=(sd.Spring(3, 1), sd.Contact(dist.Beta(2.0, 2.0), 0.1)))
    graph.add_edge(key, "type", part=sd.Rod(1.0, mass=0.1))
    graph.add_edge(2.5, "type", part=sd.Contact(1.0))
    nodes = reloaded(sd.SCM(graph, timing="step")).graph.nodes
    first, second = nodes[key]["part"], nodes["=A1"]["part"]
    assert first[0].radius is second[0].radius
    assert first[1] is second[1] is not second[2]


@pytest.mark.parametrize("name", sd.systems.__all__)
def test_each_ready_made_system(reloaded, name):
    needed = {"size": (2.0, 1.0), "radius": 0.03} if name == "billiards" else {}
    reloaded(getattr(sd.systems, name)(*[2] * (name != "cophy_collision"), **needed))


def test_every_public_part_can_be_saved():
    public = [getattr(sd, name) for name in sd.__all__]
    parts = {each for each in public if isinstance(each, type) and issubclass(each, Part)}
    assert parts <= {recipe.kind for recipe in recipes.recipes().values()}


def test_a_fitted_scm_and_its_encoder(reloaded):
    runs = [xr.concat([collision(m, seed=s) for s in (0, 1)], "episode") for m in (2.0, 4.0)]
    scm = beads().fit(runs[0], seed=0).fit(*runs, changed={"mass": [7]}, steps=3, seed=0)
    loaded = reloaded(with_small_encoder(scm, encoder="gru"))
    assert loaded.fitted_intervention["mass"][7].amount == pytest.approx(2, rel=0.1)
    assert_same(*(each.simulate(TIME, episodes=3, seed=1) for each in (scm, loaded)))
    quick = [each.abduct(runs[0], draws=20, refine=False, seed=1) for each in (scm, loaded)]
    assert_same(*quick)
    reloaded(reloaded(quick[0]).do(mass={7: 3.0}))


def test_trained_networks_keep_their_own_weights(reloaded):
    graph, shared = nx.Graph(), sd.NeuralForce(latent=1)
    graph.add_nodes_from(["$x_1$", 7], part=(sd.Ball(0.1, 1.0), shared))
    graph.add_edge("$x_1$", 7, part=sd.NeuralContact())
    scm = sd.SCM(graph).fit(collision(1.0), steps=1, window=0.2, seed=0)
    assert_same(*(each.simulate(TIME, episodes=3, seed=1) for each in (scm, reloaded(scm))))


def test_a_world_with_every_kind_of_intervention(reloaded, world):
    changed = (
        world.do(initial=collision().isel(time=2), shared={"bounce": dist.Beta(8.0, 2.0)})
        .do(mass={7: sd.scale(dist.LogNormal(0.0, 0.1))}, velocity={7: sd.shift(np.array([0.1]))})
        .do(radius=xr.DataArray([0.1, 0.09], {"body": np.array([7, "$x_1$"], object)}))
        .do(restitution={(7, "$x_1$"): torch.tensor(0.5)}, at=0.2)
        .do(cut=[(7, "$x_1$")], remove={7}, at=0.9)
    )
    reloaded(changed)


def test_a_loaded_world_goes_on_as_the_first_would(reloaded, world):
    loaded, other = reloaded(world), collision(seed=1)
    priors = (each.to_arviz().prior for each in (world, loaded))
    xr.testing.assert_allclose(*(np.log(xr.Dataset(prior.data_vars)) for prior in priors))
    carried, again = (each.abduct(other) for each in (world, loaded))
    assert_same(carried, again)
    reloaded(carried)
    pooled, again = (each.update(other.isel(time=slice(16))) for each in (world, loaded))
    assert_same(pooled, again)
    reloaded(pooled)


def test_moved_splits_and_inexact_scales(reloaded, world):
    (draws,) = world._found
    knots = draws.run.knots.copy()
    knots[1] += 1
    run, scales = dataclasses.replace(draws.run, splits=knots), draws.scale_priors.inexact(0.03)
    draws = dataclasses.replace(draws, run=run, scale_priors=scales, correlation=0.5)
    reloaded(dataclasses.replace(world, _found=(draws,)))


def test_episodes_with_their_own_known_values_and_one_that_is_unusable(reloaded):
    labels = {"episode": ["a", "bad", "c"]}
    scm = beads(xr.DataArray([2.0, 1.0, 3.0], labels))
    runs = xr.concat([collision(2.0), collision() * np.nan, collision(3.0)], "episode")
    runs = runs.assign_coords(labels)
    world = scm.abduct(runs, draws=20, noise=0.001, model_error=0, pool={"bounce"}, seed=0)
    loaded = reloaded(world.do(restitution=xr.DataArray([0.1, 0.2, 0.3], labels)))
    assert loaded.diagnostics.flagged == ("bad",)
    reloaded(loaded.predict())
    reloaded(scm.abduct(runs.sel(episode="c"), draws=20, seed=0))


def test_a_rigid_world_and_one_that_carries_its_priors(reloaded):
    pytest.importorskip("mujoco")
    scm = sd.systems.block_tower(1, floor_friction=0.5, gravity=(0, 0, -10))
    runs = scm.simulate(TIME[:6], episodes=2, noise=1e-3, seed=0)
    world = reloaded(scm.abduct(runs.isel(episode=0), draws=12, seed=0))
    reloaded(reloaded(world.abduct(runs.isel(episode=1))).predict())


def test_a_forecast_keeps_its_contacts_and_its_picture(reloaded, world):
    forecast = world.do(radius={7: 0.05}, restitution=0.5).predict()
    loaded = reloaded(forecast)
    assert len(loaded.contacts) == 40
    assert loaded.probability(sd.outcomes.touches(7, "$x_1$")) == 1
    pd.testing.assert_frame_equal(forecast.contacts, loaded.contacts)
    pictures = []
    for each in (forecast, loaded):
        canvas = each.plot(plt.figure(dpi=40).gca()).figure.canvas
        canvas.draw()
        pictures.append(np.array(canvas.buffer_rgba()))
        plt.close(canvas.figure)
    assert_array_equal(*pictures)
    assert reloaded(world.do(cut=[(7, "$x_1$")]).predict()).contacts.empty


def test_a_new_process_gives_the_same_draws(world, path):
    changed = world.do(mass={7: dist.LogNormal(1.0, 0.2)})
    changed.save(path)
    code = "import sys, scmdyn as sd; sd.load(sys.argv[1]).predict([1, 2]).save(sys.argv[1])"
    subprocess.run([sys.executable, "-c", code, path], check=True, cwd=Path(sd.__file__).parents[1])
    assert_same(sd.load(path), changed.predict([1, 2]))


def wind(state, strength):
    return strength * torch.ones_like(state.position)


def test_functions_are_asked_for_by_name(path):
    def push(state):
        return -state.velocity

    functions = {"wind": wind, "wind_2": partial(wind, strength=0.0), "push": push}
    graph = nx.Graph(gravity=(0.0,))
    forces = sd.Force(wind, parameters={"strength": 2.0}), sd.Force(functions["wind_2"])
    graph.add_node(0, part=(sd.Ball(0.1, 1.0), *forces))
    graph.add_node(1, part=(sd.Ball(0.1, 1.0), sd.Force(push), forces[0]))
    sd.SCM(graph).save(path)
    loaded = sd.load(path, functions=functions)
    run = loaded.simulate([0, 0.1], position=[[0], [1]], velocity=[[0], [0]])
    assert run.position[1, 0, 0] == pytest.approx(0.01)
    with pytest.raises(sd.InputError, match=r"'wind_2' was not given.*'wind': \.\.\., 'wind_2'"):
        sd.load(path, functions={"wind": wind})
    with pytest.raises(sd.InputError, match="functions must be a dict"):
        sd.load(path, functions=[wind])


def with_force(description):
    arguments = {"function": {"type": "function", "name": "wind"}}
    description["functions"] = ["wind"]
    description["objects"].append({"class": "Force", "arguments": arguments})
    own = description["content"]["system"]["graph"]["nodes"][0]["attributes"]
    own["part"] = [own["part"], {"type": "object", "index": len(description["objects"]) - 1}]


def test_a_force_in_version_1_is_taken_as_given(path):
    rewritten(path, with_force, "scm-1.scmdyn")
    scm = sd.load(path, functions={"wind": partial(wind, strength=2.0)})
    run = scm.simulate([0, 0.1], position=[[0], [1]], velocity=[[0], [0]])
    assert run.position[1, 0, 0] == pytest.approx(0.01)
    scm.save(path)
    assert container.read(path)[0] == container.VERSION
    with pytest.raises(sd.InputError, match="other forces"):
        sd.load(path, functions={"wind": partial(wind, strength=3.0)})


def test_a_forecast_needs_no_functions(path):
    sd.load(rewritten(path, with_force, "forecast-1.scmdyn")).save(path)
    assert container.read(path)[1]["functions"] == ["wind"]


def priors():
    pair, unit = torch.tensor([1.5, 2.5], dtype=torch.float64), dist.Uniform(0.1, 0.9)
    chances = torch.tensor([0.1, 0.7, 0.3, 0.11, 0.93, 0.2, 0.61])
    steps = [transforms.SigmoidTransform().inv, transforms.AffineTransform(pair, -2)]
    steps += [transforms.TanhTransform(), dist.transforms.SoftplusTransform()]
    steps += [transforms.ComposeTransform([transforms.PowerTransform(torch.tensor(2.0))])]
    steps += [transforms.CumulativeDistributionTransform(dist.Normal(0.0, 1.0))]
    special = {
        "Bernoulli": {"logits": 0.3},
        "Binomial": {"total_count": 4, "probs": 0.3},
        "BetaBinomial": {"concentration1": 2.0, "concentration0": 3.0, "total_count": 4},
        "Categorical": {"probs": chances},
        "ContinuousBernoulli": {"probs": 0.3},
        "Delta": {"v": pair},
        "Empirical": {"samples": pair, "log_weights": pair},
        "FoldedDistribution": {"base_dist": dist.Normal(1.0, 1.0)},
        "Independent": {"base_distribution": unit.expand([2]), "reinterpreted_batch_ndims": 1},
        "MixtureSameFamily": {
            "mixture_distribution": dist.Categorical(logits=pair),
            "component_distribution": dist.Normal(pair, 1.0),
        },
        "TransformedDistribution": {"base_distribution": unit.expand([2]), "transforms": steps},
    }
    for name, words in recipes._DISTRIBUTIONS.items():
        arguments = special.get(name) or {w: 1.3 + i for i, w in enumerate(words.split())}
        for library in (dist, torch.distributions):
            if hasattr(library, name):
                yield getattr(library, name)(**arguments)
    yield from (sd.OneOf(range(7), chances), dist.Categorical(logits=chances))
    yield from (unit.expand([3]), dist.ExpandedDistribution(unit, (2,)))
    yield from (BoundedNormal(pair, pair, c) for c in (unit.support, constraints.greater_than(2)))


def test_every_listed_prior_comes_back_to_the_last_digit():
    for prior in priors():
        again = copied(prior)
        assert type(prior) is type(again)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            drawn = prior.sample((5,))
            torch.manual_seed(0)
            assert_same(drawn, again.sample((5,)), repr(prior))
        assert_same(prior.log_prob(drawn[0]), again.log_prob(drawn[0]), repr(prior))
        if prior.has_enumerate_support:
            assert_same(quantiles(prior, REAL, ""), quantiles(again, REAL, ""), repr(prior))


KEYS = st.recursive(
    st.integers() | st.text("a/é$\0") | st.binary() | st.dates() | st.floats(allow_nan=False),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner),
    max_leaves=4,
)


@given(st.dictionaries(KEYS | st.just("type"), st.lists(KEYS | st.floats() | st.none())))
def test_plain_values(value):
    assert_same(value, copied(value))


def test_labelled_values():
    days = np.datetime64("2020-01-01", "ns") + np.arange(12) * np.timedelta64(1, "D")
    path = xr.DataArray(np.arange(24.0).reshape(2, 12).T, {"time": days, "axis": ["x", "y"]})
    data = xr.Dataset({"a b": path.assign_attrs(unit="m"), "a_b": path > 3}, attrs={"type": 1})
    for value in (data, data.isel(time=0), path, np.zeros((0, 3)), datetime.datetime(2020, 1, 2)):
        assert_same(value, copied(value))
    series = pd.Series([1.0, 2.0], ["a", 3])
    pd.testing.assert_series_equal(series, copied(series))


# The samples, which every release must open


@pytest.mark.filterwarnings("error::scmdyn.InferenceWarning")
@pytest.mark.parametrize("version", VERSIONS)
def test_the_samples_give_the_closed_form(version):
    scm, neural, world, anchored, forecast = (
        sd.load(FOLDER / f"{name}-{version}.scmdyn")
        for name in ("scm", "neural", "world", "anchored", "forecast")
    )
    assert "transformer" in repr(scm)
    assert scm.simulate(TIME, seed=0).mass.sel(body=7) == pytest.approx(2.0, rel=0.05)
    start = {"position": np.zeros((1, 1)), "velocity": np.full((1, 1), 1.5)}
    coasted = neural.simulate(TIME, **start, episodes=50, seed=0).position.mean("episode")
    assert_allclose(coasted[:, 0, 0], coasting(1.5), atol=0.01)
    for each in (world.predict(), anchored.predict(), forecast):
        # Had the intervention been lost, the first bead would end 0.11 from this.
        assert_allclose(each.mean.position[..., 0], head_on(TIME, 4.0, 0.8), atol=0.03)
        assert_allclose(each.contacts["time"], 0.5, atol=0.01)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_saved_world_keeps_what_an_earlier_run_taught_it(version):
    world = sd.load(FOLDER / f"carried-{version}.scmdyn")
    again = world.update(collision(seed=2).isel(time=slice(8)), seed=0)
    for each in (world, again):
        assert (each.posterior.mass.sel(body=7) == 2).mean() > 0.9


def test_a_saved_module_brings_its_weights():
    world = sd.load(FOLDER / "force-2.scmdyn", functions={"Drag": Drag()})
    assert_allclose(world.predict(TIME).mean.position[:, 0, 0], slowing(TIME), atol=0.002)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_saved_tower_forecasts(version):
    """It stood, and was then asked about a tilt of gravity that friction and its base withstand."""
    pytest.importorskip("mujoco")
    world = sd.load(FOLDER / f"tower-{version}.scmdyn")
    assert "do(gravity=(1, 0, -9.8))" in repr(world) and world.posterior.mass.mean() == 5.5
    standing = world.predict().median.position[-1]
    assert_allclose(standing, [(0.036, -0.162, 0.5), (-0.123, -0.2, 1.5)], atol=0.01)
    falling = world.do(remove=[0]).predict([0.0, 0.1]).mean.position.sel(body=1, axis="z")
    assert falling[0] - falling[1] == pytest.approx(9.8 * 0.1**2 / 2, abs=0.003)


def test_version_1_is_read_as_it_was_meant_then(path):
    """A Series went by position, and False was a number."""

    def looser(description):
        masses = Writer()(pd.Series([1.0, 4.0], ["first", "second"]), "")
        description["content"]["interventions"] = [{"mass": masses, "friction": False}]
        for each in description["objects"]:
            if each["class"] == "Ball":
                each["arguments"]["drag"] = False

    mean = sd.load(rewritten(path, looser)).predict().mean
    assert_allclose(mean.position[..., 0], head_on(TIME, 4.0, 0.8), atol=0.03)


def test_a_file_does_not_rest_on_the_order_of_numbers(world):
    record = world._stored()
    (run,) = record["runs"]
    record["unknowns"], run["unknowns"] = record["unknowns"][::-1], run["unknowns"][:, ::-1].T
    assert_same(sd.World._restored(record).predict().draws, world.predict().draws)


def test_an_encoder_that_no_longer_fits_costs_only_itself(path):
    rewritten(path, lambda d: d["content"]["encoder"]["weights"].popitem(), "scm-1.scmdyn")
    with pytest.warns(sd.InferenceWarning, match="Train it again"):
        assert sd.load(path).fitted.priors


# What is refused


def test_any_cut_or_changed_byte_is_noticed(path):
    whole, rng = (FOLDER / "world-1.scmdyn").read_bytes(), np.random.default_rng(0)
    for place in [0, 7, 8, len(whole) - 1, *rng.integers(len(whole), size=150)]:
        changed = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in (whole[:place], changed):
            path.write_bytes(damaged)
            with pytest.raises(sd.InputError, match="is damaged"):
                sd.load(path)


def test_other_files(path):
    for wrong, words in ((path, "cannot be read"), (path.parent, "not a file"), (3, "path must")):
        with pytest.raises(sd.InputError, match=words):
            sd.load(wrong)
    save_file({"weights": np.zeros(3)}, path)
    with pytest.raises(sd.InputError, match="not a file that scmdyn saved"):
        sd.load(path)
    save_file({}, path, {"format": "scmdyn", "version": str(container.VERSION + 1)})
    with pytest.raises(sd.InputError, match="newer scmdyn"):
        sd.load(path)


@pytest.mark.parametrize("name", ["pathlib.Path", "torch.load", "pyro.Distribution", "Ball"])
def test_a_file_can_name_nothing_outside_the_list(path, name):
    rewritten(path, lambda d: d["objects"].append({"class": name, "arguments": {"f": "x"}}))
    with pytest.raises(sd.InputError, match=f"'{name}'.*does not know"):
        sd.load(path)


def test_a_file_that_claims_huge_arrays_takes_no_memory(path):
    def refused(words):
        tracemalloc.start()
        with pytest.raises(sd.InputError, match=words):
            sd.load(path)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 10**7

    entry = {"dtype": "F64", "shape": [10**9], "data_offsets": [0, 8 * 10**9]}
    header = json.dumps({"__metadata__": {"format": "scmdyn", "version": "1"}, "a": entry}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    refused("damaged")
    os.truncate(path, 8 + len(header) + 8 * 10**9)  # a hole, which takes no room on disk
    refused("limit")
    rewritten(path, lambda d: d["content"]["runs"][0]["time"].update(shape=[10**9]))
    refused("claims the shape")
    rewritten(path, lambda d: d["content"]["settings"].update(draws=10**5))
    refused("has the sizes")
    rewritten(
        path, lambda d: d["content"]["encoder"]["settings"].update(depth=10**9), "scm-1.scmdyn"
    )
    refused("claims more weights")


def test_what_cannot_be_saved_is_named_and_the_earlier_file_stays(path):
    class Mine(dist.LogNormal):
        pass

    path.write_text("earlier")
    with pytest.raises(sd.InputError, match=r"nodes/1/.*Ball/mass is a Mine"):
        beads(Mine(0.0, 1.0)).save(path)
    with pytest.raises(sd.InputError, match="key is a Colour"):
        sd.SCM(nx.relabel_nodes(beads().graph, {7: enum.Enum("Colour", "red").red})).save(path)
    scm = beads(mass := np.array(2.0))
    mass += 1
    with pytest.raises(sd.InputError, match="changed in place"):
        scm.save(path)
    for wrong, words in ((path.parent / "no" / "it", "no folder"), (path.parent, "not a file")):
        with pytest.raises(sd.InputError, match=words):
            beads().save(wrong)
    assert path.read_text() == "earlier"
    graph = beads().graph
    graph.nodes[7]["handle"] = object()
    with pytest.warns(UserWarning, match="'handle' of a node.*left out"):
        sd.SCM(graph).save(path)
    assert_same(sd.load(path), beads())


def test_a_write_that_fails_keeps_the_earlier_file(path, world, monkeypatch):
    resource = pytest.importorskip("resource")
    beads().save(path)
    earlier, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))  # as a full disk does
    try:
        with pytest.raises(OSError, match="is as it was"):
            world.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)

    def interrupt(_):
        assert path.read_bytes() == earlier  # what a kill at this moment would leave
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        world.save(path)
    assert path.read_bytes() == earlier
    assert list(path.parent.iterdir()) == [path]


def test_links_and_permissions_survive_and_other_programs_can_read_it(path, world):
    link = path.with_name("link")
    link.symlink_to(path)
    path.touch(0o640)
    world.save(str(link))
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o640
    with safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["description"])["kind"] == "World"
        assert_array_equal(file.get_tensor("runs/0/seen/position"), collision().position)


def test_limits_on_bodies_edges_frames_and_draws(world):
    crowd, tangle = nx.Graph(), nx.complete_graph(633)
    crowd.add_nodes_from(range(1001), part=sd.Ball(0.1, 1.0))
    for work, words in (
        (lambda: sd.SCM(crowd), "1,001 bodies"),
        (lambda: sd.SCM(tangle), "200,028 edges"),
        (lambda: sd.systems.bouncing_balls(10**9), "bodies"),
        (lambda: sd.NeuralForce(latent=10**9), "latents"),
        (lambda: beads().simulate(range(10**12)), "frames"),
        (lambda: beads().abduct(collision(), draws=10**6 + 1), "draws"),
        (lambda: world.abduct(collision(), draws=10**6 + 1), "draws"),
    ):
        with pytest.raises(sd.InputError, match=f"{words} are over the limit"):
            work()

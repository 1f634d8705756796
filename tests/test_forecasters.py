"""CoPhyNet and TransCoPhy, on pucks whose hidden drag has a closed form."""

from copy import copy

import numpy as np
import pytest
import torch
import xarray as xr

import scmdyn as sd
from scmdyn.baselines.cophynet.trained import Trained

TIME = np.arange(7) * 0.25


def pucks(count, seed):
    """Two pucks, each with a drag of 0.2 or 3, thrown twice. A second throw may be no throw."""
    rng = np.random.default_rng(seed)
    drag, runs = rng.choice([0.2, 3.0], (count, 1, 2, 1)), []
    for resting in (0.0, 0.25):
        start, turn = rng.uniform(-1, 1, (count, 1, 2, 2)), rng.uniform(0, 2 * np.pi, drag.shape)
        thrown = np.concatenate([np.cos(turn), np.sin(turn)], -1) * (
            rng.random(drag.shape) > resting
        )
        left = np.exp(-drag * TIME[:, None, None])
        position = start + thrown * (1 - left) / drag
        runs.append(sd.trajectory(position, TIME, velocity=thrown * left, bodies=["a", "$b$"]))
    return runs


@pytest.fixture(scope="module", params=[sd.CoPhyNet, sd.TransCoPhy])
def net(request):
    return request.param().fit(*pucks(1000, 0), epochs=3, seed=0)


@pytest.fixture(scope="module")
def rough():
    return sd.CoPhyNet().fit(*pucks(30, 0), epochs=1, seed=0)


@pytest.fixture
def run():
    return pucks(1, 5)[0].isel(episode=0)


def test_it_reads_the_confounders_and_its_band_holds_the_truth(net):
    factual, truth = pucks(40, 1)
    first = truth.isel(time=0, drop=True)
    forecast = net.abduct(factual, draws=50, seed=0).do(initial=first).predict()
    # The best that can be done without the factual run is to average over the two drags.
    travel = np.mean([(1 - np.exp(-drag * TIME)) / drag for drag in (0.2, 3.0)], axis=0)
    blind = first.position + first.velocity * xr.DataArray(travel, dims="time")
    ours, without = (((x - truth.position) ** 2).mean() for x in (forecast.mean.position, blind))
    assert ours < 0.3 * without
    lower, upper = forecast.band(0.9).position.transpose("bound", ...)
    thrown, later = (first.velocity != 0).any("axis"), {"time": slice(1, None)}
    inside = (lower <= truth.position) & (truth.position <= upper)
    assert 0.8 < inside.where(thrown)[later].mean() < 0.995


def test_pucks_at_rest_stay_exactly_where_they_are(net):
    factual, truth = pucks(40, 1)
    first = truth.isel(time=0, drop=True)
    forecast = net.abduct(factual, draws=50, seed=0).do(initial=first).predict()
    thrown = (first.velocity != 0).any("axis")
    stays = (forecast.draws.position.isel(time=-1) == first.position).all("axis").mean("draw")
    assert stays.where(~thrown).mean() > 0.9 > 0.1 > stays.where(thrown).mean()


def test_a_forecast_starts_from_the_changed_frame_on_the_runs_clock(rough, run):
    run = run.assign_coords(time=TIME + 5)
    world = rough.abduct(run, draws=20, seed=0)
    assert world.posterior.confounder.dims == ("chain", "draw", "body", "component")
    forecast = world.do(position={"a": sd.shift((0.1, 0))}).do(remove=["$b$"]).predict([5, 5.6])
    start = forecast.mean.position.sel(body="a", time=5)
    np.testing.assert_allclose(start, run.position[0, 0] + [0.1, 0])
    assert forecast.draws.position.sel(body="$b$").isnull().all()
    assert (
        forecast.probability(lambda d: d.position.sel(body="a").notnull().all(["time", "axis"]))
        == 1
    )
    forecast.plot().figure.canvas.draw()
    assert world.predict().draws.position.notnull().all()


def test_a_removed_body_has_no_effect(rough, run):
    world = rough.abduct(run, draws=5, seed=0).do(remove=["a"])
    xr.testing.assert_equal(world.predict().draws, world.do(velocity={"a": (1, 1)}).predict().draws)


def test_positions_with_gaps_at_another_rate_are_read_alike(rough):
    time = np.arange(31) * 0.05
    velocity = np.broadcast_to([[0.5, 0.2], [-0.3, 0.1]], (31, 2, 2))
    full = sd.trajectory(
        velocity * time[:, None, None], time, velocity=velocity, bodies=["a", "$b$"]
    )
    holed = full[["position"]].where((full.time < 0.4) | (full.time > 0.6)).isel(body=[1, 0])
    one, other = (
        rough.abduct(x, draws=3, seed=0).posterior
        for x in (full.isel(time=slice(0, None, 5)), holed)
    )
    xr.testing.assert_allclose(one, other, atol=1e-4)


def test_same_seed_same_answer_also_after_saving(rough, run, tmp_path):
    state = torch.get_rng_state()
    again = sd.CoPhyNet().fit(*pucks(30, 0), epochs=1, seed=0)
    rough.save(tmp_path / "net.scmdyn")
    restored = sd.load(tmp_path / "net.scmdyn")
    first, *others = (
        x.abduct(run, draws=5, seed=1).predict().draws for x in (rough, again, restored)
    )
    assert all(first.equals(other) for other in others)
    assert not first.equals(rough.abduct(run, draws=5, seed=2).predict().draws)
    assert torch.equal(state, torch.get_rng_state())


def test_weights_that_say_nothing_of_rest_are_still_read(rough, run):
    """Files of the first release lack them. They bear on no body that is under way."""
    settings, weights = rough._trained.stored()
    del weights["unroller.rest"]
    older = copy(rough)
    older._trained = Trained.restored(settings, weights)
    one, other = (x.abduct(run, draws=5, seed=1).predict().draws for x in (rough, older))
    xr.testing.assert_allclose(one, other, atol=1e-5)


def test_one_body_with_an_orientation_and_no_velocities():
    factual, other = (x.isel(body=[0]).position.values for x in pucks(25, 0))
    upright = np.broadcast_to([1.0, 0, 0, 0], (25, 7, 1, 4))
    runs = [sd.trajectory(x[..., [0, 1, 1]], TIME, orientation=upright) for x in (factual, other)]
    net = sd.TransCoPhy().fit(*runs, epochs=1, seed=0)
    world = net.abduct(runs[0].isel(episode=0), draws=4, seed=0)
    turned = world.do(orientation={0: (0, 1, 0, 0)}).predict().draws.position
    assert turned.notnull().all() and not turned.equals(world.predict().draws.position)
    with pytest.raises(sd.InputError, match="Body 0 needs a position and an orientation"):
        net.abduct(runs[0].isel(episode=0)[["position"]])


@pytest.mark.parametrize(
    "change", [{"mass": 2.0}, {"cut": [("a", "$b$")]}, {"remove": "a", "at": 1}]
)
def test_other_interventions_are_refused(rough, run, change):
    with pytest.raises(sd.InputError, match=f"cannot express do.{list(change)[-1]}=.*sd.SCM"):
        rough.abduct(run, draws=2).do(**change)


def test_mistakes_are_named(rough, run):
    world, (factual, other) = rough.abduct(run, draws=2), pucks(30, 0)
    for call, words in (
        (lambda: sd.CoPhyNet().abduct(run), "not trained"),
        (lambda: sd.CoPhyNet().fit(run, run), "20 pairs or more"),
        (
            lambda: sd.CoPhyNet().fit(factual, other.isel(episode=slice(None, None, -1))),
            "same order",
        ),
        (lambda: rough.abduct(run.isel(time=slice(5))), "lasts 1,"),
        (lambda: rough.abduct(run.isel(axis=[0])), "1 axes"),
        (lambda: rough.abduct(run.assign_coords(body=["a", "c"])), "Body c is not among"),
        (lambda: rough.abduct(run.assign(present=run.time < 1)), "comes or goes"),
        (
            lambda: rough.abduct(run.isel(body=[0])).do(initial=run.isel(time=0)),
            "factual run lacks",
        ),
        (lambda: world.do(initial=run), "one frame"),
        (lambda: world.predict([0, 2]), "only as far as"),
        (lambda: world.predict().contacts, "positions only"),
    ):
        with pytest.raises(sd.InputError, match=words):
            call()


def test_a_start_unlike_the_training_runs_warns(rough, run):
    world = rough.abduct(run, draws=2)
    with pytest.warns(sd.InferenceWarning, match="Body 'a' starts"):
        assert world.diagnostics.ok and not world.do(velocity={"a": (30, 0)}).diagnostics.ok

"""Runs that say how sure each position is."""

from dataclasses import replace

import numpy as np
import pyro
import pytest
import torch
from scenes import relay, three_balls
from scipy.stats import multivariate_normal

import scmdyn as sd
from scmdyn.model.errors import LOG_AREA
from scmdyn.model.measurement import Measurement
from scmdyn.model.reading import runs_of
from scmdyn.model.scales import Scales
from scmdyn.model.state_space import StateSpaceModel
from scmdyn.program.program import Program


def uneven(scm, **values):
    """Two frames in three are fifteen times noisier than the third."""
    run = relay(scm, noise=1e-9, **values)
    run["position_sd"] = "time", np.where(np.arange(run.sizes["time"]) % 3, 0.015, 0.001)
    errors = np.random.default_rng(0).standard_normal(run.position.shape)
    return run.assign(position=run.position + run.position_sd * run.position.copy(data=errors))


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
@pytest.mark.parametrize("mass", [None, [1.0, sd.OneOf([1.5, 4.0]), 0.7]], ids=["smooth", "few"])
def test_the_surer_points_count_for_more(mass):
    scm = three_balls(**({"mass": mass} if mass else {}))
    run = uneven(scm)
    weighed, plain = (
        scm.abduct(each, draws=100, seed=0).predict().mean.position - run.true_position
        for each in (run, run.drop_vars("position_sd"))
    )
    assert (weighed**2).mean() < 0.6 * (plain**2).mean()


@pytest.mark.parametrize("correlation", [0.0, 0.6])
def test_both_likelihoods_are_the_gaussian_with_those_sds(correlation):
    scm = three_balls()
    data = uneven(scm).isel(time=slice(6))
    (run,) = runs_of(scm._scene, data)
    scales, rng = Scales([run], 0.015, 0), np.random.default_rng(1)
    sds, frames = data.position_sd.values, np.arange(6)
    errors = 0.3 * sds[:, None, None] * rng.standard_normal((6, 3, 2))
    covariance = np.outer(sds, sds) * correlation ** abs(frames - frames[:, None])
    exact = multivariate_normal(cov=covariance).logpdf(errors.reshape(6, -1).T).sum()
    exact -= errors.size * (LOG_AREA - np.log(2 * np.pi) / 2)

    states = np.nan_to_num(run.seen) + np.pad(errors, [(0, 0), (0, 0), (0, 2)])
    seen = Measurement(run, scales, 0, 5, correlation)
    scores = seen.innovations(states[None]) / 0.015
    assert -np.sum(scores**2 / 2 + np.log(0.015 * seen.shrink) + LOG_AREA) == pytest.approx(exact)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = replace(
            StateSpaceModel.of([run], scales, np.ones(3, bool)), correlation=correlation
        )
        site = pyro.poutine.trace(Program(model, False)).get_trace().nodes["position"]
    assert site["fn"].log_prob(site["fn"].true + torch.tensor(errors)) == pytest.approx(exact)


@pytest.mark.parametrize("wrong", [0.0, -1.0, np.nan, np.inf])
def test_an_sd_that_is_no_size_is_refused(wrong):
    run = uneven(three_balls())
    run["position_sd"][4] = wrong
    with pytest.raises(sd.InputError, match="position_sd of body 0 in frame 4"):
        three_balls().abduct(run)


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
def test_a_saved_world_keeps_the_sds(tmp_path):
    run = uneven(three_balls()).isel(time=slice(8))
    three_balls().abduct(run, draws=20, seed=0).save(tmp_path / "world.scmdyn")
    (loaded,) = sd.load(tmp_path / "world.scmdyn")._runs
    np.testing.assert_array_equal(loaded.position_sd[:, 1, 0], run.position_sd)


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
def test_a_changed_frame_may_overlap_by_its_own_stated_error():
    scm = three_balls()
    run = relay(scm, noise=1e-4)
    world, frame = scm.abduct(run, draws=8, seed=0), run[["position"]].isel(time=0).copy(deep=True)
    frame.position[1] = frame.position[0].values + np.array([0.17, 0.0])  # they touch at 0.2
    with pytest.raises(sd.InputError, match="inside"):
        world.do(initial=frame)
    first = world.do(initial=frame.assign(position_sd=0.01)).predict().draws.position[:, 0]
    assert (np.linalg.norm(first[:, 1] - first[:, 0], axis=-1) > 0.199).all()

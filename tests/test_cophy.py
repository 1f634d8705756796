"""CoPhy's folders, systems and task, pairs of runs, and the real cube."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

SYSTEMS = {
    "balls3": (sd.systems.cophy_balls(3), np.arange(150) / 25),
    "collision": (sd.systems.cophy_collision(), np.arange(75) / 25),
    "blocktower3": (sd.systems.block_tower(3), np.arange(30) / 5),
}


@pytest.fixture
def scene(tmp_path):
    """A tower in the slots 0, 2 and 3, whose top cube the counterfactual lacks."""
    states = np.zeros((30, 4, 13), np.float32)
    states[:, [0, 2, 3], 2], states[:, [0, 2, 3], 5:7] = (1.5, 2.5, 0.5), (0.6, 0.8)
    for run, kept in (("ab", 1), ("cd", np.arange(4)[:, None] != 2)):
        (tmp_path / "7" / run).mkdir(parents=True)
        np.save(tmp_path / "7" / run / "states.npy", states * kept)
    return tmp_path / "7"


def test_a_scene_is_read_with_w_first_and_absent_bodies_marked(scene):
    factual, counterfactual = sd.read_cophy(scene)
    assert factual.slot.values.tolist() == [0, 2, 3] and factual.time[1] == 0.2
    assert_allclose(factual.orientation[0, 0], (0.8, 0, 0, 0.6))
    assert counterfactual.present[0].values.tolist() == [True, False, True]
    assert counterfactual.position[:, 1].isnull().all()
    shutil.copytree(scene, scene.with_name("10"))
    both, _ = sd.read_cophy(scene.parent, fps=10)
    assert both.episode.values.tolist() == ["7", "10"] and both.time[1] == 0.1


def test_a_tower_that_stood_stands_without_its_top(scene):
    factual, counterfactual = sd.read_cophy(scene)
    world = sd.systems.block_tower(3).abduct(factual, draws=20, seed=0)
    mean = world.do(initial=counterfactual.isel(time=0)).predict().mean
    xr.testing.assert_allclose(mean.position, counterfactual.position.drop_vars("slot"), atol=0.005)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (Path.unlink, "is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:900]), "is cut short"),
        (lambda file: file.write_bytes(b""), "is cut short"),
        (lambda file: np.save(file, np.array([{}])), "not an array of numbers"),
        (lambda file: np.save(file, np.load(file)[:9]), "cut short or from another scene"),
        (lambda file: np.save(file, np.load(file)[..., :7]), r"needs \(frame, object, 13\)"),
        (lambda file: np.save(file, 2 * np.load(file)), "object 0 .* not of unit length"),
    ],
)
def test_a_broken_file_is_named(scene, harm, message):
    harm(scene / "cd" / "states.npy")
    for folder in (scene, scene.parent):
        with pytest.raises(sd.InputError, match=message) as error:
            sd.read_cophy(folder)
        assert str(scene / "cd" / "states.npy") in str(error.value)


@pytest.mark.parametrize("options", [{"planar": 2}, {"fps": True}])
def test_flags_and_numbers_are_not_taken_for_each_other(scene, options):
    with pytest.raises(sd.InputError, match=next(iter(options))):
        sd.read_cophy(scene, **options)


def test_other_folders_are_refused(scene):
    for folder, message in ((scene / "ab", "holds no CoPhy scene"), (scene / "x", "not a folder")):
        with pytest.raises(sd.InputError, match=message):
            sd.read_cophy(folder)


@pytest.mark.parametrize(
    ("task", "copy_b", "count"),
    [("balls3", 2.158, 8), ("collision", 0.601, 10), ("blocktower3", 0.492, 0)],
)
def test_the_benchmarks_task(data_folder, task, copy_b, count):
    factual, truth = sd.read_cophy(data_folder / "cophy" / task)

    def error(position):
        return float(np.square(position - truth.position).isel(time=slice(1, None)).mean())

    assert abs(error(factual.position) - copy_b) < 0.001
    if count:  # the eighth scene of balls starts one beyond a wall
        factual = factual.isel(episode=slice(count))
        world = SYSTEMS[task][0].abduct(factual, draws=20, seed=0)
        forecast = world.do(initial=truth.isel(time=0)).predict()
        assert error(forecast.mean.position) < 0.5 * error(factual.position)


def test_the_real_cubes_friction_and_resting_place(data_folder, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples" / "benchmarks")
    import cube

    runs = cube.tosses(data_folder)
    world = cube.pooled(runs[:2], draws=60)
    assert abs(world.posterior.friction.median() / 0.217 - 1) < 0.15
    forecast = world.abduct(cube.opening_flight(runs[2])).predict(runs[2].time[-1:])
    assert np.linalg.norm(forecast.mean.position[0] - runs[2].position[-1]) < cube.SIDE


@pytest.mark.parametrize("task", SYSTEMS)
def test_pairs_share_their_confounders_and_depend_on_them(task):
    scm, time = SYSTEMS[task]
    factual, counterfactual = scm.simulate_pairs(time, episodes=6, seed=0)
    assert_array_equal(factual.mass, counterfactual.mass)
    same = (factual.position == counterfactual.position).isel(time=0).all("axis")
    assert ((~same).sum("body") == 1).all()
    for episode in range(6):
        pair = counterfactual.isel(episode=episode)
        start = pair.isel(time=0).drop_vars("episode")
        own = {name: pair[name] for name in ("mass", "friction", "gravity")}
        again = scm.simulate(time, initial=start, **own).position
        assert abs(again - pair.position).isel(time=slice(6)).max() < 0.02
        others = scm.simulate(time, initial=start, episodes=40, seed=1).position
        apart = np.sqrt(np.square(others - pair.position).sum("axis")).mean("time")
        assert apart.max() > 0.45


def test_pairs_for_any_system_and_any_change():
    scm, time = sd.systems.chained_pendulums(2), np.arange(60) / 30
    options = {"episodes": 5, "change": {"mass": {1: sd.scale(3)}}, "seed": 0}
    factual, counterfactual = scm.simulate_pairs(time, **options)
    assert_allclose(counterfactual.mass / factual.mass, [[1, 3]] * 5)
    xr.testing.assert_identical(factual, scm.simulate_pairs(time, **options)[0])
    bob = scm.simulate_pairs(time, episodes=5, seed=0)[1].position.sel(body=0)
    assert_allclose(np.linalg.norm(bob, axis=-1), 0.7, atol=1e-5)


def test_the_rule_refuses_scenes_whose_unknowns_do_not_matter():
    alone = sd.systems.bouncing_balls(1, restitution=1.0)
    with pytest.raises(sd.InputError, match="In only 0 of"):
        alone.simulate_pairs([0, 1], episodes=3, seed=0)
    assert alone.simulate_pairs([0, 1], episodes=3, apart=0, seed=0)[0].sizes["episode"] == 3
    with pytest.raises(sd.InputError, match="no unknowns"):
        sd.systems.cophy_balls(2, mass=1.0).simulate_pairs([0, 1])


def test_a_tower_that_rocks_to_rest_in_the_engine_counts_as_standing(data_folder):
    """What the lowest cube weighs cannot decide whether those above it stand."""
    run = sd.read_cophy(data_folder / "cophy" / "blocktower3")[0].isel(episode=46)
    mass = sd.systems.block_tower(3).abduct(run, draws=60, seed=46).posterior.mass
    assert 0.2 < (mass.isel(body=run.position[0, :, 2].argmin("body")) == 10).mean() < 0.8

"""MuJoCo models as SCMs, against what MuJoCo's own bindings make of the same files."""

import shutil

import matplotlib.pyplot as plt
import mujoco
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import xarray as xr
from mechanisms import DIE, TIME, TORQUE, arm, arm_log, stepped

import scmdyn as sd

JOINTS = ["shoulder", "elbow", "knob"]
DRIVE = pd.Series(TORQUE, TIME)
TETRAHEDRON = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(xml, **values):
        path = tmp_path_factory.mktemp("model") / "model.xml"
        path.write_text(xml)
        return sd.read_mjcf(path, **values)

    return read


@pytest.fixture(scope="module")
def scm(read):
    priors = {"forearm": dist.LogNormal(-0.7, 0.4), "dial": dist.LogNormal(0, 0.5)}
    return read(arm(), mass=priors, joint_damping={"elbow": dist.LogNormal(-3, 0.5)})


@pytest.fixture(scope="module")
def world(scm):
    return scm.abduct(arm_log(arm(mass=0.7)), draws=200, seed=0)


def angles(data, names=JOINTS):
    return data[names].to_dataarray().transpose(..., "variable").values


@pytest.mark.parametrize("integrator", ["Euler", "RK4", "implicitfast"])
def test_it_moves_as_mujoco_does_with_the_values_in_the_file(read, integrator):
    scm = read(arm(integrator=integrator), mass={"forearm": 0.9}, gear={"motor": 1.5})
    expected = stepped(arm(0.9, 1.5, integrator), TIME, TORQUE)
    assert np.allclose(angles(scm.simulate(TIME, motor=DRIVE)), expected, atol=1e-7)


def test_the_parameters_of_joints_and_gravity_are_mujocos(read):
    given = {"joint_damping": 0.2, "joint_friction": 0.03, "joint_armature": 0.01}
    scm = read(arm(), **{name: {"elbow": value} for name, value in given.items()})
    xml = arm().replace('"elbow"', '"elbow" damping="0.2" frictionloss="0.03" armature="0.01"')
    expected = stepped(xml.replace("<option", '<option gravity="0 0 -3"'), TIME, TORQUE)
    run = scm.simulate(TIME, motor=DRIVE, gravity=(0, 0, -3))
    assert np.allclose(angles(run), expected, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["hopper", "inverted_double_pendulum", "inverted_pendulum", "pusher_v5", "reacher"]
)
def test_gymnasiums_models_move_as_in_mujoco(data_folder, name):
    path = data_folder / "mjcf" / "gymnasium" / f"{name}.xml"
    scm, model = sd.read_mjcf(path), mujoco.MjModel.from_xml_path(str(path))
    inputs = [node for node, part in scm.graph.nodes(data="part") if isinstance(part, sd.Input)]
    time = np.arange(15) * 0.02
    controls = np.random.default_rng(0).uniform(-0.2, 0.2, (len(time), model.nu))
    run = scm.simulate(time, input=pd.DataFrame(controls, pd.Index(time, name="time"), inputs))
    found = angles(run, [model.joint(index).name for index in range(model.njnt)])
    assert np.allclose(found, stepped(path.read_text(), time, controls), atol=1e-4)


def test_it_weighs_the_forearm_and_names_what_the_log_cannot_fix(world):
    forearm, dial = (world.posterior["mass"].sel(body=name) for name in ("forearm", "dial"))
    assert world.diagnostics.ok
    assert abs(forearm.mean() - 0.7) < 3.5 * forearm.std() < 0.03
    assert np.log(dial).std() == pytest.approx(0.5, rel=0.25)
    assert "nothing about mass[dial]" in str(world.diagnostics)


def test_a_counterfactual_is_what_mujoco_gives_for_the_changed_file(world):
    for change, xml in [
        ({}, arm(0.7)),
        ({"mass": {"forearm": sd.scale(2)}}, arm(1.4)),
        ({"gear": {"motor": 0.5}}, arm(0.7, 0.5)),
        ({"input": {"motor": sd.scale(0.5)}}, arm(0.7, 0.5)),
    ]:
        draws = angles(world.do(**change).predict().draws)
        error = np.abs(draws.mean(axis=0) - stepped(xml, TIME, TORQUE))
        assert (error < 4 * draws.std(axis=0)).all() and error.max() < 0.02, change


def test_an_effect_reaches_only_what_is_joined_to_it(world):
    change = {"mass": {"forearm": sd.scale(2)}}
    truth = stepped(arm(1.4), TIME, TORQUE)[-1] - stepped(arm(0.7), TIME, TORQUE)[-1]
    shoulder = world.effect(lambda draws: draws["shoulder"].isel(time=-1), **change)
    assert shoulder.mean() == pytest.approx(truth[0], abs=0.01)
    assert np.abs(world.effect(lambda draws: draws["knob"].isel(time=-1), **change)).max() < 1e-9


def test_a_held_joint_is_a_welded_one(read):
    welded = stepped(arm().replace('<joint name="elbow"/>', ""), TIME, TORQUE)
    world = read(arm()).abduct(arm_log(arm(), 1e-5), model_error=0, draws=20, seed=0)
    held = world.do(hold={"elbow": 0.0}).predict().mean
    assert np.allclose(angles(held), np.insert(welded, 1, 0.0, axis=1), atol=1e-3)


def test_a_log_with_the_wrong_sign_of_a_control_is_flagged(scm):
    log = arm_log(arm())[:40].assign(motor=-TORQUE[:40])
    with pytest.warns(sd.InferenceWarning, match="signs"):
        assert not scm.abduct(log, draws=20, seed=0).diagnostics.ok


def test_dry_friction_that_the_file_lacks_does_not_pass_for_damping(read):
    scm = read(arm(), joint_damping={"shoulder": dist.LogNormal(-3, 0.5)})
    log = arm_log(arm().replace('name="shoulder"', 'name="shoulder" frictionloss="0.05"'))
    damping = scm.abduct(log, draws=100, seed=0).posterior["joint_damping"].sel(joint="shoulder")
    assert abs(damping.mean() - 0.05) < 3 * damping.std() < 0.05


def test_a_neural_force_learns_a_spring_that_the_file_lacks(read):
    def sprung(gear):
        return arm(gear=gear).replace('name="elbow"', 'name="elbow" stiffness="0.5"')

    graph = read(arm()).graph
    graph.nodes["elbow"]["part"] = graph.nodes["elbow"]["part"], sd.NeuralForce(hidden=(8,))
    scm = sd.SCM(graph).fit(arm_log(sprung(1.0)), steps=5, seed=0)
    truth = stepped(sprung(0.7), TIME, TORQUE)
    learned = angles(scm.simulate(TIME, motor=DRIVE, gear={"motor": 0.7}, seed=0))
    assert np.abs(stepped(arm(gear=0.7), TIME, TORQUE) - truth).max() > 0.1
    assert np.abs(learned - truth).max() < 0.02


def test_free_bodies_slide_and_turn_as_in_mujoco(read):
    time, speed = np.arange(30) * 0.02, np.zeros(12)
    speed[[0, 5]] = 1.5, 2.0
    expected = stepped(DIE.format(friction=0.3), time, qvel=speed).reshape(-1, 2, 7)
    start = {"velocity": {"die": (1.5, 0, 0)}, "angular_velocity": {"die": (0, 0, 2)}}
    run = read(DIE.format(friction=1)).simulate(time, friction={"faces": 0.3}, **start)
    assert np.allclose(run["position"], expected[..., :3], atol=1e-5)
    assert np.allclose(run["orientation"], expected[..., 3:], atol=1e-5)


def test_a_thrown_body_is_abducted_from_its_poses(read):
    scm, time, throw = read(DIE.format(friction=1)), np.arange(12) * 0.02, np.array([1.0, 0, 3])
    start = {"position": {"die": (0, 0, 1)}, "velocity": {"die": throw}}
    run = scm.simulate(time, angular_velocity={"die": (0, 0, 4)}, noise=0.001, seed=0, **start)
    world = scm.abduct(run[["position", "orientation"]], noise={"position": 1e-3}, draws=40, seed=0)
    spin = world.posterior["initial_angular_velocity"].sel(body="die").mean(["chain", "draw"])
    assert world.diagnostics.ok and np.allclose(spin, (0, 0, 4), atol=0.1)
    floating = world.do(gravity=(0, 0, 0), remove=["ball"]).predict().draws["position"]
    line = time[:, None] * throw + (0, 0, 1)
    assert np.allclose(floating.sel(body="die").mean("draw"), line, atol=0.005)
    assert floating.sel(body="ball").isnull().all()


def test_a_saved_file_holds_the_model_and_its_assets(tmp_path):
    folder = tmp_path / "robot"
    (folder / "meshes").mkdir(parents=True)
    (folder / "meshes" / "tip.obj").write_text(TETRAHEDRON)
    (folder / "part.xml").write_text(
        '<mujoco><asset><mesh file="tip.obj"/></asset><worldbody><body name="tip">'
        '<joint name="pin" axis="0 1 0"/><geom type="mesh" mesh="tip"/></body></worldbody></mujoco>'
    )
    (folder / "main.xml").write_text(
        '<mujoco><compiler meshdir="meshes"/><include file="part.xml"/></mujoco>'
    )
    scm = sd.read_mjcf(folder / "main.xml")
    run = scm.simulate(TIME)
    scm.save(tmp_path / "saved")
    shutil.rmtree(folder)
    assert np.ptp(run["pin"].values) > 0.5
    xr.testing.assert_identical(sd.load(tmp_path / "saved").simulate(TIME), run)


def test_a_saved_world_answers_as_before(world, tmp_path):
    heavy = world.do(mass={"forearm": 1.0})
    heavy.save(tmp_path / "world")
    xr.testing.assert_allclose(sd.load(tmp_path / "world").predict().draws, heavy.predict().draws)


def test_the_graph_and_the_plots(scm, world):
    assert {("upper", "elbow"), ("elbow", "forearm"), ("motor", "shoulder")} <= set(scm.graph.edges)
    assert scm.causal_graph.has_edge("U(mass)", "X[elbow](t+1)")
    for ax in (world.predict().plot(), scm.plot(arm_log(arm()))):
        assert [each.get_ylabel() for each in ax.figure.axes] == [*JOINTS, "motor"]
    plt.close("all")


def test_mistakes_are_named(read, world, tmp_path):
    with pytest.raises(sd.InputError, match=r"forarm.*'upper', 'forearm', 'dial'"):
        read(arm(), mass={"forarm": 1.0})
    with pytest.raises(sd.InputError, match="takes a dict"):
        read(arm(), joint_damping=0.1)
    with pytest.raises(sd.InputError, match="forearm"):
        read(arm(), mass={"forearm": -1.0})
    with pytest.raises(sd.InputError, match=r"MuJoCo cannot read.*colour"):
        read(arm().replace('name="elbow"', 'colour="red"'))
    with pytest.raises(sd.InputError, match=r"gone\.obj"):
        read(arm().replace("<worldbody>", '<asset><mesh file="gone.obj"/></asset><worldbody>'))
    with pytest.raises(sd.InputError, match="no file"):
        sd.read_mjcf(tmp_path / "none.xml")
    with pytest.raises(sd.InputError, match="motor"):
        read(arm()).abduct(arm_log(arm()).drop(columns="motor"))
    with pytest.raises(sd.InputError, match="'shoulder', 'elbow', 'knob'"):
        world.do(joint_friction={"wrist": 1.0})
    with pytest.raises(sd.InputError, match="cannot be cut"):
        world.do(cut=[("motor", "shoulder")])
    with pytest.raises(sd.InputError, match="hold="):
        world.do(remove=["forearm"])

"""Questions about scenes whose answers can be worked out on paper."""

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scenes import head_on

import scmdyn as sd
from scmdyn.questions.outcomes import enters, falls, position, touches

TIME = np.arange(31) * 0.05
MASS = dist.LogNormal(0.0, 0.5)
BOUNCE = 0.8
END = position(1, "x")


def abducted(scm, run, **options):
    return scm.abduct(run, noise=1e-3, seed=0, **{"draws": 100, "model_error": 0.002} | options)


def seen(scm, places, velocities, **values):
    run = scm.simulate(TIME, position=places, velocity=velocities, noise=1e-3, seed=0, **values)
    return run[["position"]]


def open_table(places, velocities, mass=1.0):
    scm = sd.systems.bouncing_balls(len(places), mass=mass, restitution=1.0, box=None)
    return abducted(scm, seen(scm, places, velocities))


def end_of_ball_1(mass):
    return head_on(TIME, mass, BOUNCE)[-1, 1]


@pytest.fixture(scope="module")
def shot():
    """Ball 0 strikes ball 1 head on at t = 0.5. Ball 2 drifts by, far away."""
    scm = sd.systems.bouncing_balls(3, mass=[1.0, MASS, 1.0], restitution=BOUNCE, box=None)
    return scm, seen(scm, [(0, 0), (0.7, 0), (0, 3)], [(1, 0), (0, 0), (0.2, 0)], mass={1: 2.0})


@pytest.fixture(scope="module")
def world(shot):
    return abducted(*shot)


@pytest.fixture(scope="module")
def relay():
    """Ball 0 strikes 1 at t = 0.32, 1 strikes 2 at t = 0.72, and 2 would strike 3 at t = 1.72."""
    return open_table([(0, 0), (0.52, 0), (1.12, 0), (2.32, 0)], [(1, 0), (0, 0), (0, 0), (0, 0)])


@pytest.fixture(scope="module")
def tower():
    """A ball knocks the top cube off a tower of two. A second ball rolls by."""
    pytest.importorskip("mujoco")
    graph = nx.Graph(gravity=(0, 0, -10))
    parts = {"base": sd.Box(1.0, 20.0), "top": sd.Box(1.0, 1.0), "ball": sd.Ball(0.3, 3.0)}
    parts |= {"other": sd.Ball(0.3, 1.0), "floor": sd.Wall((0, 0, 0), (0, 0, 1))}
    graph.add_nodes_from((name, {"part": part}) for name, part in parts.items())
    graph.add_edges_from(list(nx.non_edges(graph)), part=sd.Contact(0.2, 0.3))
    scm = sd.SCM(graph)
    run = scm.simulate(
        np.arange(19) * 0.05,
        position={"base": (0, 0, 0.5), "top": (0, 0, 1.5), "ball": (-1.7, 0, 1.5)}
        | {"other": (0, 4, 0.3)},
        velocity={"base": (0, 0, 0), "top": (0, 0, 0), "ball": (5, 0, 1), "other": (1, 0, 0)},
        noise=1e-3,
        seed=0,
    )
    return scm.abduct(run, draws=24, seed=0)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_outcomes(world):
    forecast = world.predict()
    forecast.plot()  # which makes a second forecast of the same draws
    assert_allclose(position(1, "x", at=0.825)(forecast.draws), 0.7 + 0.6 * 0.325, atol=5e-3)
    assert forecast.probability(enters(1, x=(1.25, None), y=(-0.1, 0.1))) == 1
    assert forecast.probability(enters(1, x=(1.35, None))) == 0
    assert forecast.probability(enters(1, centre=(1, 0.2), radius=0.22)) == 1
    assert forecast.probability(enters(1, centre=(1, 0.2), radius=0.18)) == 0
    assert forecast.probability(lambda d: touches(1, 0)(d) & ~touches(1, 2)(d)) == 1
    assert not touches(0, 1)(forecast.draws.sel(time=slice(0, 0.46), draw=[3, 5])).any()
    assert world.predict([0, 1.5]).probability(touches(0, 1)) == 1  # no frame shows it


def test_a_fast_body_enters_a_region_between_two_frames(world):
    forecast = world.do(velocity={2: (40.0, 40.0)}).predict()  # from (0, 3) to (2, 5) in a frame
    assert forecast.probability(enters(2, centre=(1, 4.1), radius=0.1)) == 1
    assert forecast.probability(enters(2, centre=(1, 4.2), radius=0.1)) == 0
    assert forecast.probability(enters(2, x=(0.9, 1.1), y=(4.05, 4.5))) == 1
    assert forecast.probability(enters(2, x=(0.9, 1.1), y=(4.15, 4.5))) == 0
    assert forecast.probability(enters(2, x=(-1.1, -0.9))) == 0  # on the line, before its start


def test_a_body_that_is_put_elsewhere_enters_nothing_on_the_way(world):
    forecast = world.do(position={2: (0.0, 9.0)}, at=0.52).predict()
    assert forecast.probability(enters(2, y=(5, 7))) == 0


def test_effect_is_the_closed_form(world):
    effect = world.effect(END, mass={1: 0.5})
    assert effect.dims == ("draw",)
    assert_allclose(effect, end_of_ball_1(0.5) - end_of_ball_1(2.0), atol=0.02)
    draws = [each.predict().draws for each in (world.do(mass={1: 0.5}), world)]
    assert_allclose(effect, END(draws[0]) - END(draws[1]))
    assert (world.effect(touches(0, 1), cut=[(0, 1)]) == -1).all()
    assert (world.effect(lambda d: d.velocity.values[:, -1, 1, 0], remove=[0]) < -0.5).all()


def test_effect_is_paired_past_the_data_too(world):
    far, time = position(2, "y"), np.linspace(0, 4, 9)
    assert far(world.predict(time).draws).std() > 1e-4
    assert abs(world.effect(far, time=time, mass={1: 0.5})).max() < 1e-9


def test_attribution_is_the_closed_form(world):
    found = sd.attribute(world, END, {"mass[1]": (0.5, 3.0), "velocity[2]": None}, points=6)
    curve, true = found.curves.sel(variable="mass[1]"), end_of_ball_1
    expected = np.array([true(mass) for mass in np.linspace(0.5, 3, 6)])
    assert_allclose(curve.effect, expected - expected.mean(), atol=3e-3)
    assert_allclose([curve.baseline, curve.factual], [expected.mean(), 2.0], rtol=0.01)
    assert (curve.lower < curve.effect).all() and (curve.effect < curve.upper).all()
    assert found.ranking.index[0] == "mass[1]"
    assert found.ranking.strength.iloc[1:].max() < 1e-9
    assert found.plot(variable="mass[1]").get_xlabel() == "mass[1]"
    assert found.plot().get_yticklabels()[0].get_text() == "mass[1]"


def test_attribution_covers_masses_contacts_and_states(world):
    found = sd.attribute(world, END, points=3, draws=8, time=[0, 1, 2, 3])
    strength = found.ranking.strength
    assert strength[["mass[0]", "mass[1]", "restitution[0-1]", "velocity[0][x]"]].min() > 0.05
    assert strength.filter(like="[2]").max() < 1e-9 and "restitution[0-2]" not in strength
    assert_allclose(found.curves.value.sel(variable="mass[1]"), [0.616, 1, 1.622], rtol=0.01)


def test_attribution_leaves_out_what_do_refuses(world):
    curve = sd.attribute(world, END, {"position[0][x]": (-0.2, 0.7)}, points=4, draws=8).curves
    assert curve.effect.isnull().values.tolist() == [[False, False, False, True]]
    assert_allclose(curve.effect[0, :3], [-0.18, 0, 0.18], atol=0.01)


def verdicts(table):
    """The columns that hold for each cause. None is in doubt in these scenes."""
    assert ((table < 0.05) | (table > 0.95)).all(axis=None)
    return {cause: set(row.index[row > 0.5]) for cause, row in table.iterrows()}


def test_the_middle_of_a_straight_relay_is_not_needed(relay):
    """Without ball 1, ball 0 would have struck ball 2 itself, 0.2 later."""
    goal, link = enters(2, x=(1.5, None)), {"necessary", "actual"}
    assert verdicts(sd.blame(relay, goal)) == {0: link | {"sufficient"}, 1: {"only_how"}, 3: set()}
    assert verdicts(sd.blame(relay, goal, [(1, 2), (2, 3)])) == {
        (1, 2): link | {"sufficient"},
        (2, 3): set(),
    }


def test_preemption():
    """Ball 1 sends ball 0 right at t = 0.4. Ball 2 would have sent it up at t = 0.8."""
    world = open_table([(0, 0), (-0.6, 0), (0, -1)], [(0, 0), (1, 0), (0, 1)], [1.0, 0.8, 1.0])
    goal = enters(0, centre=(1, 1), radius=1.2)
    expected = {1: {"sufficient", "only_how", "actual"}, 2: {"sufficient", "preempted"}}
    assert verdicts(sd.blame(world, goal)) == expected
    assert verdicts(sd.blame(world, lambda draws: goal(draws), about=[0])) == expected


def test_each_link_of_a_bent_relay_is_a_cause_and_none_sufficient():
    """As above, but ball 1 moves only since ball 3, which would miss ball 0, glances off it."""
    places, speeds = [(0, 0), (-0.4, 0), (0, -1), (-0.8, -0.2)], [(0, 0), (0, 0), (0, 1), (1, 1)]
    world = open_table(places, speeds, [1.0, 0.8, 1.0, 0.8])
    found = verdicts(sd.blame(world, enters(0, centre=(1, 1), radius=1.2)))
    link = {"only_how", "actual"}
    assert found == {1: link, 2: {"sufficient", "preempted"}, 3: link}
    link = {"necessary", "actual"}  # for a goal that ball 2 could not have reached
    assert verdicts(sd.blame(world, enters(0, x=(0.4, None)))) == {1: link, 2: set(), 3: link}


def test_a_ball_that_only_hurries_another_along():
    world = open_table([(0, 0), (-0.6, 0)], [(0.5, 0), (1.5, 0)])
    assert verdicts(sd.blame(world, enters(0, x=(0.6, None)))) == {1: {"only_how"}}


def test_the_chain_of_a_faster_ball(relay):
    chain = sd.contact_chain(relay, velocity={0: sd.scale(1.6)})
    source = chain.graph["source"]
    assert list(chain.edges) == [(source, 0), (0, 1), (1, 2), (2, 3)]
    links = [link for *_, link in chain.edges(data=True)]
    assert [link["kind"] for link in links] == ["set", "changed", "changed", "new"]
    assert_allclose([link["time"] for link in links], [0, 0.2, 0.45, 1.075], atol=0.01)
    assert min(link["probability"] for link in links) > 0.95
    assert set(sd.contact_chain(relay, to=1, velocity={0: sd.scale(1.6)})) == {source, 0, 1}
    assert len(chain.plot().get_yticks()) == 5


def test_a_chain_passes_through_contacts_that_are_lost(relay):
    chain = sd.contact_chain(relay, to=2, cut=[(0, 1)])
    assert [(b, kind) for _, b, kind in chain.edges(data="kind")] == [(1, "lost"), (2, "lost")]
    assert_allclose(chain.nodes[2]["time"], 0.72, atol=0.01)
    assert sd.contact_chain(relay, to=3, remove=[0]).nodes[3]["probability"] == 0
    assert sd.contact_chain(relay, to=1, mass={0: 2.0}, at=0.5).nodes[1]["probability"] < 0.05


def test_a_chain_passes_along_a_spring():
    graph = nx.Graph()
    graph.add_nodes_from("ab", part=sd.Ball(0.1, 1.0))
    graph.add_edge("a", "b", part=sd.Spring(5.0, 1.0))
    scm = sd.SCM(graph)
    world = abducted(scm, seen(scm, [(0, 0), (1.2, 0)], [(0, 0), (0, 0)]))
    link = sd.contact_chain(world, velocity={"a": sd.shift((1, 0))}, at=0.5).edges["a", "b"]
    assert link["kind"] == "lasting" and 0.5 <= link["time"] < 0.56


def test_what_it_would_take_is_the_closed_form(world):
    goal = enters(1, x=(1.6, None))  # which takes a mass of 1.8 / 0.9 - 1 = 1 or less
    change = sd.what_would_it_take(world, goal, "mass[1]", tries=24)
    changed = world.do(**change)
    assert 0.93 < changed.posterior.mass.sel(body=1).median() < 1.0
    assert change.probability >= 0.8 and changed.predict().probability(goal) > 0.7
    assert_allclose(change.size, np.log(2) / 0.5, rtol=0.1)


def test_what_it_would_take_finds_the_least_turn(world):
    """Ball 2 misses the region by 0.3 at the end, so it takes 0.2 more speed along y."""
    change = sd.what_would_it_take(world, enters(2, y=(3.3, None)), "velocity[2]", tries=32)
    along, across = change["velocity"][2].amount
    assert 0.2 < across < 0.22 and abs(along) < 0.08


def test_nothing_is_needed_or_nothing_will_do(world):
    needless = sd.what_would_it_take(world, touches(0, 1), "mass")
    assert needless and dict(needless) == {}
    hopeless = sd.what_would_it_take(world, touches(0, 2), "mass", tries=4)
    assert not hopeless and "none found" in repr(hopeless)
    with pytest.raises(sd.InputError, match="No change was found"):
        world.do(**hopeless)


@pytest.mark.filterwarnings("ignore:.*says next to nothing")
def test_episodes(shot):
    scm, hit = shot
    miss = seen(scm, [(0, 0.5), (0.7, 0), (0, 3)], [(1, 0), (0, 0), (0.2, 0)], mass={1: 2.0})
    world = abducted(scm, xr.concat([hit, miss], xr.DataArray(["hit", "miss"], dims="episode")))
    effect = world.effect(END, remove=[0])
    assert_allclose(effect.mean("draw").sel(episode=["hit", "miss"]), [-0.6, 0], atol=0.02)
    assert world.predict().probability(touches(0, 1)).values.tolist() == [1, 0]
    assert sd.blame(world, enters(1, x=(1, None)), episode="hit").necessary.tolist() == [1, 0]
    assert not sd.contact_chain(world, episode="miss", mass={0: 2.0}).has_edge(0, 1)
    assert sd.attribute(world, END, "mass[1]", episode="miss").ranking.strength.max() < 1e-9
    change = sd.what_would_it_take(
        world, touches(0, 1), {"position[0][y]": (0, 1)}, episode="miss", tries=16
    )
    assert -0.33 < change["position"][0].amount[1] < -0.299
    with pytest.raises(sd.InputError, match="episode='hit'"):
        sd.blame(world, touches(0, 1))


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
def test_what_felled_the_tower(tower):
    fall, forecast = falls(["base", "top"]), tower.predict()
    assert forecast.probability(fall) == 1 and forecast.probability(falls("base")) == 0
    assert forecast.probability(touches("base", "top")) == 1
    assert tower.effect(fall, remove=["ball"]).mean() < -0.9
    assert verdicts(sd.blame(tower, fall).round()) == {
        "ball": {"necessary", "sufficient", "actual"},
        "other": set(),
    }
    chain = sd.contact_chain(tower, to="base", remove=["ball"])
    assert nx.has_path(chain, "top", "base") and "other" not in chain
    ranking = sd.attribute(tower, fall, {"mass[top]": (1, 60), "mass[other]": None}, points=2)
    assert_allclose(ranking.ranking.strength, [0.5, 0], atol=0.1)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda w: w.effect(lambda d: d.position, mass=1.0), "one number for each draw.*'time'"),
        (lambda w: w.effect(lambda d: 1.0, mass=1.0), "one number for each draw"),
        (lambda w: w.effect("x", mass=1.0), "must be a function"),
        (lambda w: w.effect(position(7, "x"), mass=1.0), "no body 7.*0, 1, 2"),
        (lambda w: w.effect(lambda d: d.sel(body=7), mass=1.0), r"bodies \[0, 1, 2\]"),
        (lambda w: w.effect(position(1, "z"), mass=1.0), "no axis 'z'"),
        (lambda w: w.effect(position(1, "x", at=9), mass=1.0), "Pass a time="),
        (lambda w: w.effect(END, remove=[1]), r"NaN in every draw after do\(remove"),
        (lambda w: w.effect(touches(0, 0), mass=1.0), "No Contact joins"),
        (lambda w: w.effect(falls(), mass=1.0), "without gravity"),
        (lambda w: enters(1), "Give the region"),
        (lambda w: enters(1, x=(2, 1)), "lower bound first"),
        (lambda w: sd.blame(w, touches(0, 2)), "did not happen in the factual run"),
        (lambda w: sd.blame(w, END), "true or false for each draw"),
        (lambda w: sd.blame(w, touches(0, 1), [7]), "no body 7"),
        (lambda w: sd.blame(w, lambda d: END(d) > 0), "about="),
        (lambda w: sd.blame(w.predict(), touches(0, 1)), "must be the World"),
        (lambda w: sd.contact_chain(w, to=7, mass=1.0), "no body 7"),
        (lambda w: sd.contact_chain(w, to=1), "Give an intervention"),
        (lambda w: sd.attribute(w, END, "mass[7]"), r"no variable 'mass\[7\]'.*'mass\[2\]'"),
        (lambda w: sd.attribute(w, END, {"mass": (-1, 1)}), "above zero"),
        (lambda w: sd.attribute(w, END, {"position[0][x]": (0.6, 0.8)}), "inside"),
        (lambda w: sd.attribute(w, END, "drag"), "Give its range"),
        (lambda w: sd.what_would_it_take(w, END, "mass"), "true or false"),
        (lambda w: sd.what_would_it_take(w, falls(), "mass", probability=80), "at most 1"),
    ],
)
def test_mistakes(world, ask, message):
    with pytest.raises(sd.InputError, match=message):
        ask(world)


def test_a_body_that_was_never_there(shot):
    scm, run = shot
    present = (run.body != 2).expand_dims(time=run.time)
    world = abducted(scm, run.assign(position=run.position.where(present), present=present))
    for ask in (
        lambda: world.effect(enters(2, x=(0, 1)), mass=1.0),
        lambda: sd.blame(world, touches(0, 1), [2]),
        lambda: sd.contact_chain(world, to=2, mass=1.0),
        lambda: sd.attribute(world, END, "velocity[2]"),
    ):
        with pytest.raises(sd.InputError, match="Body 2 was never in the scene"):
            ask()

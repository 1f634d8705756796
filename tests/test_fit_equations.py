"""`fit` on variables, and on users' modules."""

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
import xarray as xr
from equations import lag, solved

import scmdyn as sd

TIME = np.linspace(0, 30, 451)


def force(t, other=False):
    return 1.5 * np.cos(1.7 * t) if other else np.sin(t) + np.sin(2.3 * t)


def hardening(drive, time=TIME):
    """The path of a spring that hardens, which the graphs below take for a linear one."""
    x, _ = solved(lambda t, s: [s[1], drive(t) - 0.5 * s[1] - s[0] - s[0] ** 3], [0, 0], time)
    return x


def duffing(other=False, time=TIME, noise=0.005):
    x = hardening(lambda t: force(t, other), time)
    seen = x + noise * np.random.default_rng(0).standard_normal(len(time))
    return pd.DataFrame({"time": time, "u": force(time, other), "x": seen})


def speed(v):
    return v


def linear(x, v, u, damping):
    return u - damping * v - x


def oscillator(*part):
    graph = nx.DiGraph([("u", "v"), ("x", "v"), ("v", "x")])
    graph.add_node("u", part=sd.Input())
    graph.add_node("x", part=sd.Variable(speed, initial=dist.Normal(0, 1)))
    graph.add_node("v", part=part)
    return sd.SCM(graph)


def known(rate=linear):
    return sd.Variable(
        rate, initial=dist.Normal(0, 1), parameters={"damping": dist.LogNormal(0, 1)}
    )


def forecast(scm):
    other = duffing(True, TIME[:200])
    world = scm.abduct(other[:20], draws=100, seed=0).do(input=other[["time", "u"]])
    found = world.predict(other["time"], noise=True)
    lower, upper = found.band()["x"].values
    inside = np.mean((lower <= other["x"]) & (other["x"] <= upper))
    return np.sqrt(np.mean((found.median["x"].values - other["x"]) ** 2)), inside


@pytest.fixture(scope="module")
def taught():
    return oscillator(known(), sd.NeuralRate(hidden=(16,))).fit(duffing(), seed=0)


def test_beyond_the_data_the_band_grows_and_no_draw_blows_up(taught):
    drive = pd.Series(2 * force(TIME), TIME)
    truth = hardening(lambda t: 2 * force(t))
    draws = taught.simulate(TIME, u=drive, x=0, v=0, episodes=200, seed=0)["x"].values
    lower, upper = np.quantile(draws, [0.05, 0.95], axis=0)
    assert np.abs(draws).max() < 20 * np.abs(truth).max()
    assert np.mean((lower <= truth) & (truth <= upper)) > 0.7


def test_a_neural_rate_learns_what_the_law_lacks(taught, tmp_path):
    scm = taught
    error, inside = forecast(scm)
    assert error < 0.06 and inside > 0.75  # under a drive that the fit never saw
    assert forecast(oscillator(known()))[0] > 5 * error
    scm.save(tmp_path / "scm")
    again = sd.load(tmp_path / "scm", functions={"speed": speed, "linear": linear})
    runs = [each.simulate(TIME[:50], u=2.0, x=0, v=0, episodes=20, seed=0) for each in (scm, again)]
    xr.testing.assert_equal(*runs)


def test_a_deep_module_is_trained_on_a_copy():
    class Stiffening(torch.nn.Module):
        def __init__(self):
            super().__init__()
            layers = [torch.nn.Linear(1, 12), torch.nn.Tanh(), torch.nn.Linear(12, 12)]
            self.net = torch.nn.Sequential(*layers, torch.nn.Tanh(), torch.nn.Linear(12, 1))

        def forward(self, x, v, u, damping):
            return u - damping * v - self.net(x[..., None])[..., 0]

    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = Stiffening()
    before = [each.clone() for each in module.parameters()]
    scm = oscillator(known(module)).fit(duffing(), steps=8, seed=0)
    assert all(map(torch.equal, before, module.parameters()))
    (part,), x = scm.graph.nodes["v"]["part"], torch.linspace(-1, 1, 5)
    np.testing.assert_allclose(part.rate.net(x[:, None]).detach()[:, 0], x + x**3, atol=0.05)
    assert scm.fitted.priors["damping"].mean == pytest.approx(0.5, abs=0.02)
    # Far beyond the data, the weights' doubt shows.
    near, far = (scm.simulate([0, 0.1], u=0, x=x, v=0, episodes=50, seed=0) for x in (0.5, 4.0))
    assert far["v"][:, 1].std() > 5 * near["v"][:, 1].std() > 0


def drag(state):
    return -0.8 * state.velocity * state.velocity.norm(dim=-1, keepdim=True)


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.k = torch.nn.Parameter(torch.tensor(0.3))

    def forward(self, state):
        return self.k * drag(state)


@pytest.mark.parametrize(
    "part", [sd.Force(Scaled()), sd.NeuralForce(hidden=(8, 8), inputs=["velocity"])]
)
def test_a_force_on_a_bouncing_ball_is_learned(part):
    def bouncing(part):
        graph = nx.Graph(gravity=(-9.81,))
        graph.add_node(0, part=(sd.Ball(0.1, 1.0), part))
        graph.add_node("floor", part=sd.Wall((0,), (1,)))
        graph.add_edge(0, "floor", part=sd.Contact(0.9))
        return sd.SCM(graph)

    time, truth = np.linspace(0, 1.5, 76), bouncing(sd.Force(drag))
    heights = np.array([0.6, 1.0, 1.5, 2.0]).reshape(-1, 1, 1)
    runs = truth.simulate(time, position=heights, velocity=[[0.0]], noise=0.001, seed=0)
    scm = bouncing(part).fit(runs, seed=0)
    start = {"position": [[1.2]], "velocity": [[0.5]]}
    draws = scm.simulate(time, **start, episodes=50, seed=0)["position"]
    apart = draws.median("episode") - truth.simulate(time, **start)["position"]
    assert abs(apart).max() < 0.02


def test_after_a_fit_the_band_allows_for_a_missing_law():
    """A pull that grows with x is not declared. Its errors add up over a long simulation."""

    def run(frequency, seed):
        time = np.linspace(0, 40, 401)
        drive = np.sin(frequency * time) + 0.3 * np.sin(3.1 * time)
        (x,) = solved(
            lambda t, x: np.interp(t, time, drive) - 0.2 * x - 0.01 * x**3, [0.0], time, rtol=1e-7
        )
        noise = 0.002 * np.random.default_rng(seed).standard_normal(len(time))
        return pd.DataFrame({"time": time, "u": drive, "x": x + noise})

    scm, other = leaky().fit(run(0.4, 0), seed=0), run(0.45, 1)
    world = scm.abduct(other[:10], draws=200, seed=0).do(input=other[["time", "u"]])
    lower, upper = world.predict(other["time"], noise=True).band()["x"].values
    assert np.mean((lower <= other["x"]) & (other["x"] <= upper)) > 0.8
    assert np.mean(upper - lower) < 0.2 * other["x"].std()


def leaky(*more):
    graph = nx.DiGraph([("u", "x")])
    graph.add_node("u", part=sd.Input())
    leak = {"k": dist.LogNormal(-1, 1)}
    part = sd.Variable(lambda x, u, k: u - k * x, initial=dist.Normal(0, 1), parameters=leak)
    graph.add_node("x", part=(part, *more))
    return sd.SCM(graph)


def test_a_network_finds_that_a_coarsely_sampled_input_was_smooth():
    time, rng = np.arange(300) * 0.5, np.random.default_rng(0)
    rates, phases = rng.uniform(0.2, 2.5, (12, 1)), rng.uniform(0, 2 * np.pi, (12, 1))
    waves = np.exp(1j * (rates * time + phases))
    x = (waves / (0.5 + 1j * rates)).real.sum(axis=0) + 0.002 * rng.standard_normal(len(time))
    run = pd.DataFrame({"time": time, "u": waves.real.sum(axis=0), "x": x})
    scm = leaky(sd.NeuralRate(hidden=(4,))).fit(run, steps=3, seed=0)
    assert scm.graph.nodes["u"]["part"].interpolation == "cubic" and scm.fitted.error < 0.005
    # A course that is sketched by a few points keeps its straight lines.
    ramp = scm.simulate(time[:21], u=pd.Series([0.0, 1.0, 1.0], [0, 2, 10]), x=0.0, seed=0)
    np.testing.assert_allclose(ramp["u"], np.minimum(time[:21] / 2, 1))


def runs_of(taus):
    time = np.linspace(0, 6, 41)
    tau = xr.DataArray(taus, dims="episode")
    return lag().simulate(time, u=np.sin, tau=tau, noise=0.01, seed=0)


def test_runs_teach_a_parameter_and_the_noise():
    scm = lag().fit(runs_of([0.7, 0.7]), seed=0)
    assert scm.fitted.priors["tau"].mean == pytest.approx(0.7, rel=0.02) and not scm.fitted.spreads
    noise = scm.abduct(runs_of([0.7]).isel(episode=0, time=[0, 1, 2]), draws=100, seed=0)
    assert noise.posterior["x_noise"].median() == pytest.approx(0.01, rel=0.3)


def test_runs_that_disagree_leave_a_prior_that_covers_them():
    with pytest.warns(sd.InferenceWarning, match="tau"):
        scm = lag().fit(runs_of([0.5, 0.7, 1.0]), seed=0)
    low, high = scm.fitted.priors["tau"].icdf(torch.tensor([0.05, 0.95]))
    assert low < 0.5 and high > 1.0

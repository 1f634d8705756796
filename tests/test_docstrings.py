"""The examples in the docstrings run, on the small scene that they speak of."""

import doctest
from importlib import import_module
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pyro.distributions as dist
import pytest
from equations import lag, pelts, predators
from scenes import TIME, relay, three_balls

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")

ROOT = Path(sd.__file__).parents[1]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in sorted(ROOT.glob("scmdyn/**/*.py"))
    if ">>> " in path.read_text("utf-8")
]


class Checker(doctest.OutputChecker):
    """An example that shows no output may give any."""

    def check_output(self, want, got, flags):
        return not want or super().check_output(want, got, flags)


def wind(state):
    return -state.velocity


@pytest.fixture(scope="module")
def names():
    scm = three_balls()
    factual = relay(scm)
    world = scm.abduct(factual, draws=12, seed=0)
    pairs = scm.simulate_pairs(TIME[:8], episodes=20, apart=0, seed=0)
    return {
        "sd": sd,
        "np": np,
        "dist": dist,
        "wind": wind,
        "scm": scm,
        "time": TIME[:4],
        "factual": factual,
        "other": factual,
        "today": factual,
        "world": world,
        "forecast": world.predict(),
        "outcome": sd.outcomes.position(2, "x"),
        "factuals": pairs[0],
        "counterfactuals": pairs[1],
    }


@pytest.fixture
def pocketed():
    graph = nx.Graph()
    graph.add_node("red", part=sd.Ball(0.03, 1.0))
    graph.add_node("pocket", part=sd.Sink((0.3, 0.0), 0.05))
    graph.add_edge("red", "pocket", part=sd.Contact(0.0))
    scm = sd.SCM(graph)
    run = scm.simulate(TIME[:8], position=(0, 0), velocity=(1, 0), noise=0.001, seed=0)
    return scm.abduct(run, draws=12, seed=0).predict(TIME)


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_run(name, names, tmp_path, monkeypatch, request):
    module, names = import_module(name), names | {"graph": nx.Graph()}
    monkeypatch.chdir(tmp_path)
    if name.endswith(".loading"):
        names["world"].save("world.scmdyn")
    if name == "scmdyn.world":
        names["cycle"] = predators().abduct(pelts(), draws=12, seed=0)
        names["motor"] = lag().abduct(lag().simulate(TIME, u=1.0, noise=0.01, seed=0), draws=12)
    if name.endswith(".outcomes"):
        names["forecast"] = request.getfixturevalue("pocketed")
    if name.endswith(".derenderer"):  # training takes minutes, so only its arguments are checked
        fit = mock.create_autospec(sd.Derenderer.fit, side_effect=lambda self, *_, **__: self)
        read = mock.create_autospec(sd.Derenderer.read, return_value=names["factual"])
        monkeypatch.setattr(sd.Derenderer, "fit", fit)
        monkeypatch.setattr(sd.Derenderer, "read", read)
    public = {each: getattr(sd, each) for each in sd.__all__}
    runner = doctest.DocTestRunner(Checker())
    for test in doctest.DocTestFinder().find(module, globs=public | vars(module) | names):
        runner.run(test)
    plt.close("all")
    assert runner.tries and not runner.failures

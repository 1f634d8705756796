"""Worlds in ArviZ, whichever of 0.23 and 1.x is installed."""

import arviz as az
import matplotlib.pyplot as plt
import networkx as nx
import pyro.distributions as dist
import pytest
from scenes import relay, three_balls

import scmdyn as sd

OLD = az.__version__.startswith("0.")
NAMES = {0: "cue", 1: "red", 2: "blue"}


def abducted(scm):
    run = relay(three_balls(drag=0.3)).assign_coords(body=list(NAMES.values()))
    return sd.SCM(nx.relabel_nodes(scm.graph, NAMES)).abduct(run, model_error=0, seed=0).to_arviz()


@pytest.fixture(scope="module")
def data():
    graph = three_balls(drag=sd.Shared("air", dist.Uniform(0.0, 1.0))).graph
    graph.edges[0, 1]["part"] = sd.Contact(dist.Uniform(0.5, 1.0))
    return abducted(sd.SCM(graph))


def test_summary_lists_the_unknowns_by_the_users_names(data):
    summary = az.summary(data)
    unknowns = {"mass[red]", "mass[blue]", "restitution[cue-red]", "bounce", "air", "noise"}
    assert set(summary.index) == unknowns
    assert float(summary["mean"]["mass[red]"]) == pytest.approx(1.5, rel=0.05)
    assert summary["r_hat"].astype(float).max() < 1.1


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("plot_trace", "mass"),
        ("plot_rank", "red"),
        ("plot_pair", "red"),
        ("plot_forest", "red"),
        ("plot_dist_comparison" if OLD else "plot_prior_posterior", "red"),
        ("plot_ppc" if OLD else "plot_ppc_dist", "position"),
    ],
)
def test_plots(data, name, word):
    getattr(az, name)(data, **({"num_pp_samples": 20} if name == "plot_ppc" else {}))
    assert any(word in text.get_text() for text in plt.gcf().findobj(plt.Text))
    plt.close("all")


@pytest.mark.filterwarnings("ignore")
def test_compare_prefers_the_graph_that_made_the_data(data):
    table = az.compare({"without drag": abducted(three_balls()), "with drag": data})
    assert table.index[0] == "with drag"
    assert abs(table["elpd_diff"].iloc[1]) > 2 * table["dse"].iloc[1]

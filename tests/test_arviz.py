"""Worlds in ArviZ."""

import arviz as az
import matplotlib.pyplot as plt
import pytest
from scenes import relay, three_balls


@pytest.fixture(scope="module")
def world():
    scm = three_balls()
    return scm.abduct(relay(scm), seed=0)


def test_summary_lists_the_unknowns_only(world):
    summary = az.summary(world.to_arviz())
    assert set(summary.index) == {"mass[1]", "mass[2]", "bounce", "noise", "drift", "model_error"}
    assert float(summary["mean"]["mass[1]"]) == pytest.approx(1.5, rel=0.05)
    assert summary["r_hat"].astype(float).max() < 1.1


def test_plot_pair(world):
    plt.close("all")
    az.plot_pair(world.to_arviz(), var_names=["mass", "bounce"])
    assert "bounce" in {ax.get_ylabel() for ax in plt.gcf().axes}
    plt.close("all")

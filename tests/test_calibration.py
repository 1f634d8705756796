"""Simulation-based calibration passes honest bands and fails dishonest ones."""

import matplotlib.pyplot as plt
import pytest
from scenes import relay, three_balls

import scmdyn as sd
from scmdyn.inference import trials

SCM = three_balls()
RUN = relay(SCM)


def test_the_bands_are_honest():
    found = SCM.calibrate(RUN, scenes=40, do={"mass": {2: 3.0}}, draws=200, seed=0)
    assert found.ok and found.verdict.startswith("Calibrated") and "\n" not in found.verdict
    assert found.ranks.parameter.values.tolist() == ["mass[1]", "mass[2]", "bounce"]
    assert found.ranks.forecast.dims == ("scene", "time", "body", "axis")
    for level in (0.5, 0.9):
        at = found.coverage.sel(level=level)
        assert at.parameters.mean() == pytest.approx(level, abs=0.12)
        assert at.forecast == pytest.approx(level, abs=0.08)
    assert len(found.plot().lines) == 4
    plt.close("all")


def test_bands_that_ignore_the_models_error_are_too_narrow(monkeypatch):
    truth = trials._truth
    monkeypatch.setattr(
        trials, "_truth", lambda like, _, rng: truth(like, trials.Scales([like], None, 0.03), rng)
    )
    found = SCM.calibrate(RUN, scenes=15, draws=100, model_error=0, seed=0)
    assert not found.ok and found.verdict.startswith("Too narrow for")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"scenes": 0}, "scenes"), ({"do": {"mas": 1.0}}, "'mass'"), ({"refine": False}, "amortize")],
)
def test_bad_option(options, message):
    with pytest.raises(sd.InputError, match=message):
        SCM.calibrate(RUN, **options)

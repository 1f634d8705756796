"""The model and the guide under Pyro's own tools."""

import numpy as np
import pytest
import torch
from pyro import poutine
from pyro.infer import Predictive, Trace_ELBO
from scenes import relay, three_balls

import scmdyn as sd
from scmdyn.counterfactual.program import Program, sites_of
from scmdyn.graph.prior import Prior

SCM = three_balls()
RUN = relay(SCM)


def test_the_model_has_a_site_for_each_source_of_doubt():
    trace = poutine.trace(SCM.model).get_trace(RUN)
    latent = {"mass[1]", "mass[2]", "bounce", "start", "noise", "drift", "model_error"}
    assert set(trace.stochastic_nodes) == latent | {"disturbance"}
    np.testing.assert_array_equal(trace.nodes["position"]["value"], RUN.position)


def test_prior_predictive():
    torch.manual_seed(0)
    drawn = Predictive(SCM.model, num_samples=2000, parallel=True)()
    assert drawn["mass[1]"].log().std() == pytest.approx(0.5, rel=0.1)


@pytest.mark.parametrize("model_error", [None, 0])
def test_the_compiled_density_is_that_of_the_pyro_trace(model_error):
    run = RUN.copy(deep=True)
    run.position[5:9, 1], run.position[20, 2] = np.nan, 0.9
    options = {"noise": 0.002, "model_error": model_error}
    (draws,) = SCM.abduct(run, draws=20, **options, seed=0)._draws
    sites, program, differences = sites_of(draws), Program(draws.run, draws.scale_priors), []
    unknowns = {unknown.site for unknown in draws.run.scene.unknowns}
    scores = Prior(draws.run.scene).scores_of(draws.unknowns)
    for index, compiled in enumerate(draws.log_density):
        model = poutine.condition(program, {name: v[index] for name, v in sites.items()})
        trace = poutine.trace(model).get_trace()
        # The compiled density is given the scales, and over the unknowns' normal scores.
        density = trace.log_prob_sum(lambda name, _: name not in {*unknowns, *draws.scales})
        differences.append(density.item() - scores[index] @ scores[index] / 2 - compiled)
    assert np.ptp(draws.log_density) > 1
    assert np.ptp(differences) < 1e-3


def test_gradients_pass_through_the_impacts():
    (draws,) = SCM.abduct(RUN, draws=4, seed=0)._draws
    sites = {name: value[0] for name, value in sites_of(draws).items()}

    def density(mass):
        model = poutine.condition(SCM.model, sites | {"mass[1]": mass})
        return poutine.trace(model).get_trace(RUN).log_prob_sum()

    mass = (1.02 * sites["mass[1]"]).requires_grad_()
    (slope,) = torch.autograd.grad(density(mass), mass)
    expected = (density(mass + 1e-4) - density(mass - 1e-4)) / 2e-4
    assert slope.item() == pytest.approx(expected.item(), rel=1e-3)


def test_the_guide_is_the_encoder():
    scm = three_balls()
    with pytest.raises(sd.InputError, match="amortize"):
        scm.guide(RUN)
    scm.amortize(RUN, simulations=1000, seed=0)
    torch.manual_seed(0)
    drawn = Predictive(scm.guide, num_samples=2000, parallel=True)(RUN)["mass[1]"].log()
    encoded = np.log(scm.abduct(RUN, refine=False, seed=0).posterior.mass.sel(body=1))
    assert drawn.mean() == pytest.approx(encoded.mean().item(), abs=0.03)
    assert drawn.std() == pytest.approx(encoded.std().item(), rel=0.1)
    assert np.isfinite(Trace_ELBO(num_particles=2).loss(scm.model, scm.guide, RUN))

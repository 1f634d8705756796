"""Any distribution as a table of its values against a standard normal score."""

import numpy as np
import torch
from scipy.integrate import cumulative_trapezoid
from scipy.special import ndtr
from torch.distributions import Distribution, Independent, biject_to, constraints

from scmdyn._arrays import Array
from scmdyn._errors import InputError
from scmdyn.graph.choices import MOST_VALUES, listed_values
from scmdyn.parameters.domains import Domain

# Beyond 7 lies 1e-12 of the probability. The spacing keeps interpolation errors near 1e-6.
SCORES = np.linspace(-7.0, 7.0, 2801)
NEGLIGIBLE = 4.75  # the score beyond which one draw in a million falls


def quantiles(distribution: Distribution, domain: Domain, what: str) -> Array:
    """`table[component, score]`, after checking that the distribution keeps to `domain`."""
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    if not isinstance(distribution, Distribution):
        raise InputError(f"{what} needs a Pyro or torch distribution, not {distribution!r}.")
    if not distribution.event_shape and (listed := listed_values(distribution)):
        return _steps(*listed, domain, f"{what} has the distribution {distribution}")
    if distribution.event_shape or support_of(distribution).is_discrete:
        raise InputError(
            f"{what} has the distribution {distribution}, but it needs independent components "
            f"that are continuous, such as {domain.example}, or have a few values, as sd.OneOf has."
        )
    try:
        shares = torch.from_numpy(ndtr(SCORES)).reshape(-1, *[1] * len(distribution.batch_shape))
        table = distribution.icdf(shares).detach().double().reshape(len(SCORES), -1).numpy().T
    except NotImplementedError:
        table = _integrated(distribution)
    likely = table[:, np.abs(SCORES) <= NEGLIGIBLE]
    if not domain.holds(likely).all() or (domain.strict and _reaches(distribution, domain.low)):
        raise InputError(
            f"{what} must be {domain.words}, but {distribution} allows other values. "
            f"Use a distribution that does not, such as {domain.example}."
        )
    return np.sort(np.clip(table, np.nextafter(domain.low, np.inf), domain.high), axis=1)


def spread(table: Array) -> Array:
    """The width of the central 68% of each component."""
    return np.ptp(table[:, np.abs(SCORES) <= 1], axis=1)


def _steps(values: Array, probs: Array, domain: Domain, what: str) -> Array:
    """The table of a distribution with a few values. Each entry holds until the next score."""
    if max(len(np.unique(row)) for row in values) > MOST_VALUES:
        raise InputError(f"{what}, with over {MOST_VALUES} values. Use a continuous one.")
    if len(wrong := values[(probs > 0) & ~domain.holds(values)]):
        raise InputError(
            f"{what}, which allows {wrong[0]:g}, but it must be {domain.words}. "
            "List the values with sd.OneOf, such as OneOf([1, 10])."
        )
    middles, rows = ndtr(SCORES + (SCORES[1] - SCORES[0]) / 2), []
    for own, chances in zip(values, probs, strict=True):
        order = np.argsort(own[chances > 0])
        edges = chances[chances > 0][order].cumsum()[:-1]
        rows.append(own[chances > 0][order][np.searchsorted(edges, middles)])
    return np.array(rows)


def support_of(distribution: Distribution) -> constraints.Constraint:
    support = distribution.support or constraints.real
    return getattr(support, "base_constraint", support)  # a mixture wraps that of its components


def _reaches(distribution: Distribution, bound: float) -> bool:
    """Whether the distribution has density at `bound` or below it."""
    edge = torch.tensor(bound)
    if getattr(support_of(distribution), "lower_bound", None) is None:
        return True
    return bool(
        support_of(distribution).check(edge).any() and distribution.log_prob(edge).exp().any()
    )


def _integrated(distribution: Distribution) -> Array:
    """The table of a distribution with no inverse CDF, by integrating its density."""
    transform = biject_to(support_of(distribution))
    with torch.random.fork_rng(devices=[]):  # samples only place the grid
        torch.default_generator.manual_seed(0)  # torch.manual_seed would reseed every GPU too
        free = transform.inv(distribution.sample(torch.Size([512])).double())
    low, middle, high = free.quantile(torch.tensor([0.25, 0.5, 0.75]).double(), dim=0)
    steps = torch.linspace(-6.0, 6.0, 24001).double().sinh()
    grid = middle + (high - low) * steps.reshape(-1, *[1] * middle.ndim)
    values = transform(grid)
    inside = support_of(distribution).check(values) & values.isfinite()
    values = torch.where(inside, values, transform(middle))
    log_density = distribution.log_prob(values) + transform.log_abs_det_jacobian(grid, values)
    density = torch.where(inside, log_density.exp(), 0.0).nan_to_num(0.0, 0.0)
    rows = []
    for x, y, p in zip(
        *(a.detach().reshape(len(steps), -1).numpy().T for a in (grid, values, density)),
        strict=True,
    ):
        kept = p > 0
        share = cumulative_trapezoid(p[kept], x[kept], initial=0.0)
        rows.append(np.interp(ndtr(SCORES), share / share[-1], y[kept]))
    return np.array(rows)

"""The only classes that a saved file can name, and the arguments that make each."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from importlib import import_module
from operator import attrgetter
from pkgutil import iter_modules
from typing import Any, NamedTuple

import numpy as np
import pyro.distributions
import torch.distributions
from torch.distributions import Distribution, Transform, constraints, transforms

from scmdyn import graph, physics
from scmdyn.graph.changes import Relative
from scmdyn.graph.choices import OneOf
from scmdyn.learning.priors import BoundedNormal
from scmdyn.model.scales import Learned
from scmdyn.parameters.callbacks import Callback
from scmdyn.parameters.causal_priors import CausalPrior
from scmdyn.parameters.computed import Computed
from scmdyn.parameters.declared import Shared
from scmdyn.physics.part import Part

_MOST_COMPONENTS = 10_000  # of one distribution, each of which gets a table of quantiles


class Recipe(NamedTuple):
    """`make(**arguments(x))` is a copy of x, for any x of exactly the class `kind`."""

    kind: type
    arguments: Callable[[Any], dict[str, Any]]
    make: Callable[..., Any]


# Each word is an argument, and after "=" the attribute that holds it if that has another name.
# "chances" stands for whichever of probs and logits was given. Pyro and torch each have most.
_DISTRIBUTIONS = {
    "AffineBeta": "concentration1 concentration0 loc scale",
    "AsymmetricLaplace": "loc scale asymmetry",
    "Bernoulli": "chances",
    "Beta": "concentration1 concentration0",
    "BetaBinomial": "concentration1 concentration0 total_count",
    "Binomial": "total_count chances",
    "Categorical": "chances",
    "Cauchy": "loc scale",
    "Chi2": "df",
    "ContinuousBernoulli": "chances lims=_lims",
    "Delta": "v log_density event_dim",
    "Empirical": "samples=_samples log_weights",
    "Exponential": "rate",
    "FisherSnedecor": "df1 df2",
    "FoldedDistribution": "base_dist",
    "Gamma": "concentration rate",
    "GeneralizedPareto": "loc scale concentration",
    "Gumbel": "loc scale",
    "HalfCauchy": "scale",
    "HalfNormal": "scale",
    "Independent": "base_distribution=base_dist reinterpreted_batch_ndims",
    "InverseGamma": "concentration rate",
    "Kumaraswamy": "concentration1 concentration0",
    "Laplace": "loc scale",
    "LogNormal": "loc scale",
    "Logistic": "loc scale",
    "MixtureSameFamily": "mixture_distribution component_distribution",
    "Normal": "loc scale",
    "Pareto": "scale alpha",
    "SkewLogistic": "loc scale asymmetry",
    "SoftAsymmetricLaplace": "loc scale asymmetry softness",
    "SoftLaplace": "loc scale",
    "StudentT": "df loc scale",
    "TransformedDistribution": "base_distribution=base_dist transforms",
    "Uniform": "low high",
    "VonMises": "loc concentration",
    "Weibull": "scale concentration",
}
_TRANSFORMS = {
    "AbsTransform": "",
    "AffineTransform": "loc scale event_dim",
    "ComposeTransform": "parts",
    "CumulativeDistributionTransform": "distribution",
    "ExpTransform": "",
    "IndependentTransform": "base_transform reinterpreted_batch_ndims",
    "PowerTransform": "exponent",
    "SigmoidTransform": "",
    "SoftplusTransform": "",
    "TanhTransform": "",
}
_OTHERS: dict[str, tuple[Any, str]] = {
    "Shared": (Shared, "name distribution"),
    "CausalPrior": (CausalPrior, "of slope sign on effect through baseline tolerance"),
    "OneOf": (OneOf, "values probs"),
    "BoundedNormal": (BoundedNormal, "loc=base_dist.loc scale=base_dist.scale support"),
    "Callback": (Callback, "function"),
    "Relative": (Relative, "verb amount"),
    "pyro.ExpandedDistribution": (pyro.distributions.ExpandedDistribution, "base_dist batch_shape"),
    "pyro.SoftplusTransform": (pyro.distributions.transforms.SoftplusTransform, ""),
    "torch.interval": (constraints.interval, "lower_bound upper_bound"),
    "torch.half_open_interval": (constraints.half_open_interval, "lower_bound upper_bound"),
    "torch.greater_than": (constraints.greater_than, "lower_bound"),
    "torch.greater_than_eq": (constraints.greater_than_eq, "lower_bound"),
    "torch.less_than": (constraints.less_than, "upper_bound"),
}


def recipes() -> dict[str, Recipe]:
    """By the names that files use. Every dataclass in scmdyn that is a `Part` is among them."""
    for package in (physics, graph):  # their modules define the parts
        for module in iter_modules(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    listed = dict(_OTHERS)
    for prefix, library, table in (
        ("pyro", pyro.distributions, _DISTRIBUTIONS),
        ("torch", torch.distributions, _DISTRIBUTIONS),
        ("torch", transforms, _TRANSFORMS),
    ):
        for name in filter(partial(hasattr, library), table):
            listed[f"{prefix}.{name}"] = getattr(library, name), table[name]
    for part in _parts(Part):
        listed[part.__name__] = part, " ".join(f.name for f in fields(part) if f.init)
    found = {
        name: Recipe(kind, partial(_arguments, words.split()), partial(_made, kind))
        for name, (kind, words) in listed.items()
    }
    found["torch.inverse"] = Recipe(transforms._InverseTransform, lambda t: {"of": t.inv}, _inverse)
    found["Computed"] = Recipe(Computed, lambda own: dict(vars(own)), _computed)
    found["ScalePriors"] = Recipe(Learned, dict, Learned)
    return found


def _parts(kind: Any) -> Iterator[Any]:
    for each in kind.__subclasses__():
        if is_dataclass(each) and each.__module__.startswith("scmdyn."):
            yield each
        yield from _parts(each)


def _arguments(words: list[str], thing: Any) -> dict[str, Any]:
    found = {}
    for word in words:
        if word == "chances":
            word = "probs" if thing._param is vars(thing).get("probs") else "logits"
        name, _, attribute = word.partition("=")
        found[name] = attrgetter(attribute or name)(thing)
    if isinstance(thing, Distribution) and vars(thing).get("_validate_args") is False:
        found["validate_args"] = False
    return found


def _made(kind: type, **arguments: Any) -> Any:
    thing = kind(**arguments)
    if isinstance(thing, Distribution):
        if np.prod([*thing.batch_shape, *thing.event_shape], dtype=float) > _MOST_COMPONENTS:
            raise ValueError(f"a distribution has over {_MOST_COMPONENTS:,} components")
        _keep_rounding(thing, arguments)
    return thing


def _keep_rounding(distribution: Distribution, arguments: Mapping[str, Any]) -> None:
    """Normalising chances a second time can change their last digit, and so every draw's."""
    for name in arguments.keys() & {"probs", "logits"}:
        own = getattr(distribution, name)
        if torch.allclose(own, arguments[name], rtol=1e-5, atol=1e-6):
            vars(distribution).update({name: arguments[name], "_param": arguments[name]})


def _computed(function: Callable[..., Any], values: Mapping[str, Any]) -> Computed:
    return Computed(function, **values)


def _inverse(of: Transform) -> Transform:
    return of.inv

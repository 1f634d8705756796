"""The Pyro sites at which a forecast can be intervened on."""

from dataclasses import replace
from threading import RLock
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from scmdyn._formats import moment
from scmdyn.counterfactual.setting import Setting

# Pyro keeps one stack of handlers for all threads.
_HANDLERS = RLock()


def derived(name: str, value: Tensor, event_dim: int) -> Tensor:
    """Like `pyro.deterministic`, for values that may hold NaN."""
    site: Any = dist.Delta(value, event_dim=event_dim, validate_args=False).mask(False)
    return pyro.sample(name, site, obs=value, infer={"_deterministic": True})


def intervenable(
    setting: Setting, at: float | None = None, batch: tuple[int, ...] = (-1,)
) -> Setting:
    """The setting as Pyro's handlers leave it, at the start or `at` a later time.

    Its draws have the shape `batch` at the sites.
    """
    found = []
    for (name, value), event_dim in zip(_sites(setting, at).items(), (1, 2, 1, 1), strict=True):
        shaped = value.reshape(*batch, *value.shape[1:]) if value.is_floating_point() else value
        given = torch.as_tensor(derived(name, shaped, event_dim)).detach()
        found.append(given.to(value.dtype).expand(shaped.shape).reshape(value.shape).numpy())
    values, state, removed, cut = found
    masks = np.flatnonzero(removed).tolist(), np.flatnonzero(cut).tolist()
    return Setting(setting.scene.without(bodies=masks[0], edges=masks[1]), values, state)


def intervened(old: Setting, new: Setting, at: float | None) -> Setting:
    """`old` under Pyro's `do`, with the values of `new`. No handler of the caller's sees it."""
    masked = new.scene.removed or new.scene.cut  # a path, an input or an equation is no tensor
    unmasked = replace(new.scene, removed=frozenset(), cut=frozenset()) if masked else new.scene
    old = old._replace(scene=unmasked)
    with _HANDLERS, poutine.block():
        return poutine.do(intervenable, {**_sites(new, at)})(old, at)


def _sites(setting: Setting, at: float | None) -> dict[str, Tensor]:
    scene = setting.scene
    removed, cut = np.zeros(len(scene.bodies), bool), np.zeros(len(scene.edges), bool)
    removed[list(scene.removed)] = cut[list(scene.cut)] = True
    names = ["parameters", "initial_state", "removed", "cut"]
    if at is not None:
        names = [f"{name.removeprefix('initial_')}@{moment(at)}" for name in names]
    arrays = setting.values, setting.state, removed, cut
    return dict(zip(names, map(torch.from_numpy, arrays), strict=True))

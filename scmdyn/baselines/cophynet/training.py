"""Trains the networks on pairs of runs, and sizes their bands on pairs that were held out."""

from copy import deepcopy
from dataclasses import replace
from math import ceil
from time import process_time
from typing import Any

import numpy as np
import torch
import xarray as xr
from pyro.infer import Trace_ELBO
from scipy.special import ndtri
from tqdm.auto import tqdm

from scmdyn._errors import InputError
from scmdyn.baselines.cophynet.layout import Inputs, Layout, Tracks, layout_of
from scmdyn.baselines.cophynet.network import Networks, Unrolled, start_off
from scmdyn.baselines.cophynet.program import guide, if_moved, model, moving, typical_error
from scmdyn.baselines.cophynet.trained import Trained, blank_networks, slices
from scmdyn.encoders.network import one_thread, randomise
from scmdyn.learning.optimiser import Optimiser

_BATCH = 32
_RATE = 0.01
_LEAST_PAIRS = 20
_HELD_OUT, _MOST_HELD_OUT = 0.1, 300
# Steps are learned before runs: each horizon in steps, and the share of training that it lasts to.
_HORIZONS = ((2, 0.2), (4, 0.4), (7, 0.6), (15, 1.0))


def train(
    kind: str,
    factual: xr.Dataset,
    counterfactual: xr.Dataset,
    epochs: int,
    seed: np.random.SeedSequence,
) -> Trained:
    layout, past, future = _pairs(factual, counterfactual)
    rng = np.random.default_rng(seed)
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    networks = blank_networks(kind, layout)
    randomise(networks, rng, gain=3**0.5, silent=())
    start_off(networks, future, moving(future.states[..., : layout.axes]))
    order = torch.from_numpy(rng.permutation(len(past.states)))
    held, used = order.tensor_split([min(ceil(_HELD_OUT * len(order)), _MOST_HELD_OUT)])
    checks, batches = (past.rows(held), future.rows(held)), ceil(len(used) / _BATCH)
    optimiser, elbo = Optimiser(networks, _RATE, epochs * batches), Trace_ELBO(max_plate_nesting=0)
    history: list[dict[str, float]] = []
    best, least = networks, np.inf
    with (
        one_thread(),
        tqdm(total=epochs * batches, desc="Training", delay=2, disable=None, leave=False) as bar,
    ):
        for _ in range(epochs):
            began = process_time()
            for rows in used[torch.from_numpy(rng.permutation(len(used)))].tensor_split(batches):
                steps = next(steps for steps, until in _HORIZONS if optimiser.progress <= until)
                optimiser.step(
                    elbo.differentiable_loss(
                        lambda _, after, steps: model(networks, after, steps),
                        lambda before, *_: guide(networks, before, generator),
                        past.rows(rows),
                        future.rows(rows),
                        steps,
                    )
                )
                bar.update()
            seconds, error = process_time() - began, _error(networks, *checks) * layout.length**2
            history.append({"seconds": seconds, "held_out_mse": error})
            if error < least:
                best, least = deepcopy(networks), error
        settings = {"kind": kind, "pairs": len(order), "history": history}
        return Trained(
            best, layout, settings | _band(best, *checks) | _ranges(layout, past, future)
        )


def _pairs(factual: xr.Dataset, counterfactual: xr.Dataset) -> tuple[Layout, Inputs, Inputs]:
    layout = layout_of(factual)
    layout.readable(counterfactual)
    labels: list[list[Any]] = [
        run["episode"].values.tolist() if "episode" in run.dims else []
        for run in (factual, counterfactual)
    ]
    if labels[0] != labels[1] or len(labels[0]) < _LEAST_PAIRS:
        raise InputError(
            f"fit needs {_LEAST_PAIRS} pairs or more, with the same episode labels in the same "
            f"order, but has {len(labels[0])} factual and {len(labels[1])} counterfactual "
            "episodes. Thousands are better. scm.simulate_pairs and sd.read_cophy give such pairs."
        )
    past, future = layout.tracks(factual), layout.tracks(counterfactual)
    if "velocity" not in layout.readable(counterfactual):
        _keep_first_rates(layout, past, future)
    sizes: dict[str, Any] = layout.sizes(past)
    layout = replace(layout, **sizes)
    return layout, layout.inputs(past), layout.inputs(future)


def _keep_first_rates(layout: Layout, past: Tracks, future: Tracks) -> None:
    """One frame of positions tells no velocity, so a forecast will keep the factual one."""
    rates = slice(layout.scene.freedoms, None)
    future.states[:, 0, :, rates] = past.states[:, 0, :, rates]


@torch.no_grad()
def _unrolled(networks: Networks, past: Inputs, future: Inputs) -> Unrolled:
    means = torch.cat(
        [networks.reader(past.rows(rows))[0] for rows in slices(len(past.states), _BATCH)]
    )
    return networks.unroller(future.states[:, 0], future.present, means, future.states.shape[1] - 1)


def _error(networks: Networks, past: Inputs, future: Inputs) -> float:
    errors = (
        _unrolled(networks, past, future).position
        - future.states[:, 1:, :, : networks.unroller.axes]
    )
    return float(errors.transpose(1, 2)[future.present].square().mean())


def _band(networks: Networks, past: Inputs, future: Inputs) -> dict[str, float]:
    """The factor on the typical errors with which a 90% band holds 90% of the moving bodies, and
    how much of its error a frame hands to the next.
    """
    said, true = _unrolled(networks, past, future), future.states[..., : networks.unroller.axes]
    scores = (true[:, 1:] - if_moved(said, true[:, :1])[1]) / typical_error(said)
    moved = (moving(true)[:, 1:].cummax(1).values > 0) & future.present[:, None]
    if not moved[:, :-1].any():
        return {"widening": 1.0, "carried": 0.0}
    before, after = scores[:, :-1][moved[:, :-1]], scores[:, 1:][moved[:, :-1]]
    carried = 2 * (before * after).sum() / (before.square() + after.square()).sum()
    widening = np.quantile(scores[moved].abs().numpy(), 0.9) / ndtri(0.95)
    return {"widening": float(widening), "carried": float(carried.clamp(0.0, 1.0))}


def _ranges(layout: Layout, past: Inputs, future: Inputs) -> dict[str, list[list[float]]]:
    """The least and the most of each position and velocity in a first frame."""
    first = torch.cat(
        [runs.states[:, 0, :, : 2 * layout.axes][runs.present] for runs in (past, future)]
    )
    return {"ranges": [bound.tolist() for bound in first.aminmax(dim=0)]}

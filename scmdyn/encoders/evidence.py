"""Everything that the network reads about a batch of runs. None of it has units."""

from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.encoders import flights, impacts
from scmdyn.encoders.approaches import closest_approaches, contacts_of
from scmdyn.encoders.flights import FreeFlight, flight_columns, flight_unknowns
from scmdyn.encoders.novelty import Traits, traits_of
from scmdyn.encoders.readings import Channel, Readings, Tokens, first_fit, linearised
from scmdyn.encoders.tracks import Tracks
from scmdyn.graph.scene import Scene

READING_FEATURES = 5
TOKEN_FEATURES = impacts.FEATURES + flights.FEATURES + READING_FEATURES * len(Channel)
_ROUNDS = 5
_ROOM = 10_000_000  # numbers in the largest array of one batch


class Messages(NamedTuple):
    """The readings that bear on an unknown, as lines through a first fit, in units of their sd."""

    run: Array
    token: Array
    channel: Array
    slopes: Array  # against the scores
    residual: Array
    features: Array


class Evidence(NamedTuple):
    """Tokens in order of run, body and time, and messages in order of run.

    Where each run was fitted from several restarts, each of those counts as a run here.
    """

    tokens: Tokens
    messages: Messages
    scores: Array  # [run, component], the first fit
    links: Array  # [body, body], each row a mean over a body and those tied to it
    #: `[run, 2]`: a restart's log evidence below the best one's, and the log of its copies.
    odds: Array | None = None
    hidden: int = 0  # the first components, which are no unknowns and are integrated out

    def of_runs(self, start: int, stop: int) -> "Evidence":
        own = slice(*np.searchsorted(self.tokens.run, [start, stop]))
        tokens = Tokens(*(field[own] for field in self.tokens))
        said = slice(*np.searchsorted(self.messages.run, [start, stop]))
        messages = Messages(*(field[said] for field in self.messages))
        return Evidence(
            tokens._replace(run=tokens.run - start, twin=tokens.twin - own.start),
            messages._replace(run=messages.run - start, token=messages.token - own.start),
            self.scores[start:stop],
            self.links,
            None if self.odds is None else self.odds[start:stop],
            self.hidden,
        )


def batch_size(tracks: Tracks, most: int) -> int:
    """How many runs like these to read at once."""
    scene, unknowns = tracks.scene, len(tracks.prior)
    paths = len(scene.bodies) * scene.axes * (1 + len(flight_unknowns(scene, tracks.prior)))
    widest = max(len(scene.contacts), 4 * paths, len(scene.bodies) * unknowns)
    return int(np.clip(_ROOM // (len(tracks.time) * widest + unknowns**2), 1, most))


def read(tracks: Tracks) -> tuple[Evidence, Traits]:
    tracks = tracks.without_strays()
    scene, prior, runs = tracks.scene, tracks.prior, len(tracks.seen)
    contacts = contacts_of(tracks)
    found = closest_approaches(tracks, contacts)
    scores, bend, flown, said = np.zeros((runs, len(prior))), None, None, list[Readings]()
    if len(flight_unknowns(scene, prior)):
        flown, said, scores, bend = flights.read_flights(tracks, contacts, found)
    elif len(found.run) and tracks.typical[flight_columns(scene)].any():
        bend = FreeFlight(tracks, contacts).bend(np.tile(tracks.typical, (runs, 1, 1)))[..., 0]
    tokens, struck, corner = impacts.read_impacts(tracks, contacts, found, bend)
    said = [part._replace(token=part.token + len(tokens.run)) for part in said]
    tokens, readings = _joined(tokens, flown), Readings.joined(struck + said)

    scores = first_fit(prior, readings, scores, _ROUNDS)
    slopes, residual = linearised(prior, readings, scores)
    strength = np.linalg.norm(slopes, axis=1)
    offset = np.einsum("np,np->n", slopes, scores[readings.run]) / (strength + 1e-3)
    plain = [np.ones(len(residual)), np.arcsinh(residual), np.log1p(residual**2) / 2]
    features = np.column_stack([*plain, np.arcsinh(strength) / 2, offset / 2])

    cell = readings.token * len(Channel) + readings.channel
    cells = len(tokens.run) * len(Channel)
    sums = np.column_stack([np.bincount(cell, column, cells) for column in features.T])
    means = (sums / np.maximum(sums[:, :1], 1)).reshape(-1, READING_FEATURES * len(Channel))
    tokens = tokens._replace(features=np.hstack([tokens.features, means], dtype=np.float32))

    # Features break ties, so that the order owes nothing to the order of the graph's edges.
    order = np.lexsort((tokens.features.sum(axis=1), tokens.time.round(6), tokens.body, tokens.run))
    moved_to = np.argsort(order)
    tokens = Tokens(*(field[order] for field in tokens._replace(twin=moved_to[tokens.twin])))
    fields = readings.run, moved_to[readings.token], readings.channel, slopes, residual
    messages = Messages(*(field[strength > 0] for field in (*fields, features.astype(np.float32))))
    traits = traits_of(tracks, contacts, found, corner, readings.run, residual)
    return Evidence(tokens, messages, scores, _links(scene)), traits


def _joined(struck: Tokens, flown: Tokens | None) -> Tokens:
    """Both kinds of token, each with its own columns of features."""
    struck = struck._replace(features=np.pad(struck.features, ((0, 0), (0, flights.FEATURES))))
    if flown is None:
        return struck
    features = np.pad(flown.features, ((0, 0), (impacts.FEATURES, 0)))
    flown = flown._replace(twin=flown.twin + len(struck.run), features=features)
    return Tokens(*map(np.concatenate, zip(struck, flown, strict=True)))


def _links(scene: Scene) -> Array:
    tied = np.eye(len(scene.bodies), dtype=np.float32)
    for p in scene.placements:
        if not p.part._touches and scene.acts(p) and max(p.ends) < len(scene.bodies):
            tied[p.ends, p.ends[::-1]] = 1
    return tied / tied.sum(axis=1, keepdims=True)

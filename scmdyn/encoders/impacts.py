"""What the paths into and out of each closest approach say, in the frame of the contact."""

import numpy as np
from scipy.special import expit

from scmdyn._arrays import Array
from scmdyn.encoders.approaches import Approaches, Contacts
from scmdyn.encoders.corners import Corner, corners
from scmdyn.encoders.readings import Channel, Readings, Tokens, coefficients_of
from scmdyn.encoders.tracks import Tracks

FEATURES = 44
_CLEAR = 3.0  # a speed this many sd above zero is as likely real as not
_FLOOR = 0.01  # the relative error that no reading is better than


def read_impacts(
    tracks: Tracks, contacts: Contacts, found: Approaches, bend: Array | None
) -> tuple[Tokens, list[Readings], Corner]:
    """A token for each row of `found`, its readings, and the fit behind them.

    `bend[run, time, body, axis]` is a path with the acceleration that free flight would have.
    """
    scene, (run, frame, contact, body, twin, *_) = tracks.scene, found
    axes, values, rows = scene.axes, np.append(tracks.typical, 0.0), np.arange(len(run))
    time, room, long, short, velocity_variance = corners(tracks, found, bend)
    noise, speed, moving = tracks.noise[run], tracks.speed[run], twin != rows
    place, before, after = long.fit[..., :axes].transpose(1, 0, 2)

    def far(own: Array) -> Array:
        return (own[twin].T * moving).T

    span = place - far(place) - values[contacts.point[contact]]
    wall = contacts.normal[contact, 0] >= 0
    normal = np.where(wall[:, None], values[contacts.normal[contact]], span)
    length = np.maximum(np.linalg.norm(normal, axis=1), 1e-100)
    normal = normal / length[:, None]

    def along(vector: Array) -> Array:
        return np.einsum("na,na->n", vector, normal)

    def across(vector: Array) -> Array:
        return vector - along(vector)[:, None] * normal

    def with_far(variance: Array) -> Array:
        return noise * np.sqrt(variance + far(variance))

    variance = np.einsum("nii->in", long.covariance)
    push, push_variance = along(after - before), variance[1:].sum(0) - 2 * long.covariance[:, 1, 2]
    push_sd, total_sd = noise * np.sqrt(push_variance), with_far(push_variance)
    closing, parting = -along(before - far(before)), along(after - far(after))
    closing_sd, parting_sd = map(with_far, velocity_variance)
    total = np.maximum(push + far(push), total_sd)
    sure_push, sure_closing = np.maximum(push, push_sd), np.maximum(closing, closing_sd)
    restitution = (parting / sure_closing).clip(-0.5, 1.5)

    spin = np.zeros((len(run), 2, 3))  # before and after, as speeds of the rim
    spin[..., 3 - scene.spins :] = long.fit[:, 1:, axes:]
    rolling = np.cross(_in_space(normal)[:, None], spin + far(spin))[..., :axes]
    slip_before = across(before - far(before)) + rolling[:, 0]
    slip_after = across(after - far(after)) + rolling[:, 1]
    slip = np.linalg.norm(slip_before, axis=1)
    sideways = slip_before / np.hypot(slip, 1e-3 * closing_sd)[:, None]
    scrape = across(after - before - far(after - before))
    braking = -np.einsum("na,na->n", scrape, sideways)
    turned = tracks.turned[run, body]
    hidden = scene.spinning[body] & ~turned  # then the direction of slip is not known
    friction = np.where(hidden | far(hidden), np.linalg.norm(scrape, axis=1), braking) / total

    twist, torque = spin[:, 1] - spin[:, 0], np.cross(_in_space(after - before), _in_space(normal))
    twist_sd = tracks.rim_noise[run] * np.sqrt(push_variance)
    twist_size = np.maximum(np.linalg.norm(twist, axis=1), twist_sd)
    inertia = (np.einsum("na,na->n", twist, torque) / twist_size**2).clip(-1, 2)

    # A near miss only bounds the reach, and a contact that sticks only bounds the friction.
    slip_left = np.einsum("na,na->n", slip_after, sideways)
    missed = expit(2 * (_CLEAR - total / total_sd))
    stuck = np.where(hidden | far(hidden), 0.5, expit(2 * (_CLEAR - slip_left / total_sd)))
    stuck = np.maximum(stuck, missed)
    # On a floor, a run of bounces too low to see looks like no bounce at all.
    gravity = values[scene.parameters["gravity"].columns[None]]
    settling = found.staying & wall & (normal @ gravity < 0)

    def reading(
        channel: Channel, kept: Array, columns: Array, weights: Array, residual: Array, sd: Array
    ) -> Readings:
        columns = columns.reshape(len(run), -1 if len(run) else 1)[kept]
        weights = np.broadcast_to(weights, (len(run), weights.shape[-1]))[kept]
        twice = np.sqrt(1.0 + moving) if channel != Channel.INERTIA else 1.0  # the twin repeats it
        return Readings(
            run[kept],
            rows[kept],
            np.full(len(columns), channel.value),
            np.full(len(columns), channel == Channel.MASS_RATIO),
            coefficients_of(tracks.prior, columns, weights, channel == Channel.MASS_RATIO),
            residual[kept],
            (sd * twice)[kept],
        )

    def direct(channel: Channel, kept: Array, column: Array, value: Array, sd: Array) -> Readings:
        residual, sd = value - values[column], np.hypot(sd, _FLOOR / 2)
        return reading(channel, kept & (column >= 0), column, np.ones(1), residual, sd)

    mass = scene.of_bodies("mass")[body]
    weighed = moving & (values[mass] > 0) & (values[mass[twin]] > 0)
    momentum = np.log(np.where(weighed, values[mass], 1.0) * sure_push)
    blur = (push_sd / sure_push) ** 2
    radii = contacts.radius[contact]
    gap = along(span) - values[radii].sum(axis=1)
    always = np.ones(len(run), bool)
    readings = [
        reading(
            Channel.MASS_RATIO,
            weighed,
            np.column_stack([mass, mass[twin]]),
            np.array([1.0, -1.0]),
            momentum[twin] - momentum,
            np.sqrt(blur + blur[twin] + _FLOOR**2),
        ),
        direct(
            Channel.RESTITUTION,
            always,
            contacts.restitution[contact],
            restitution,
            np.hypot(parting_sd, restitution * closing_sd) / sure_closing + settling + missed,
        ),
        direct(
            Channel.FRICTION,
            always & (axes > 1),
            contacts.friction[contact],
            friction.clip(-2, 2),
            np.hypot(total_sd / total, 0.5 * stuck),
        ),
        reading(
            Channel.REACH,
            always,
            np.column_stack([radii, contacts.point[contact], contacts.normal[contact]]),
            np.column_stack([np.ones(radii.shape), normal, -across(span) / length[:, None]]),
            gap,
            np.hypot(with_far(variance[0]), 0.1 * _FLOOR * tracks.radii[body])
            + 3 * missed * found.slack,
        ),
        direct(
            Channel.INERTIA,
            turned,
            scene.of_bodies("inertia")[body],
            inertia,
            np.hypot(push_sd, inertia * twist_sd) / twist_size,
        ),
    ]

    change = (short.fit - long.fit)[..., :axes]
    change_sd = noise[:, None] * np.sqrt(np.einsum("nii->ni", short.covariance))
    speeds = [along(before), along(after), closing, parting, push, slip]
    speeds += [slip_left, np.linalg.norm(spin[:, 0], axis=1)]
    ratios = [
        *(4 * each / speed for each in speeds),
        push / push_sd,
        far(push / push_sd),
        closing / closing_sd,
        parting / parting_sd,
        slip / closing_sd,
        slip_left / parting_sd,
        np.linalg.norm(across(after - before), axis=1) / push_sd,
        np.linalg.norm(across(after - before + far(after - before)), axis=1) / total_sd,
        found.gap / noise,
        found.slack / noise,
        time - tracks.clock[frame],
        tracks.blind[run, frame, body],
        *room,
        *long.counts,
        *(np.einsum("nia,na->ni", change, normal) / change_sd).T,
    ]
    linked = np.bincount(scene.linkages)[scene.linkages] > 1
    features = [
        *np.arcsinh(ratios) / 2,
        *np.log(0.3 + np.concatenate([long.misfit, short.misfit])),
        np.log(push_sd / speed) / 2 + 1,
        np.log(noise / speed) / 2,
        np.log(speed / tracks.radii[body]) / 2 + 1,
        np.tanh(np.log(sure_push / sure_push[twin])),
        2 * restitution - 1,
        friction.clip(-1, 1),
        moving,
        found.resting,
        turned,
        hidden,
        linked[body],
        np.full(len(run), axes - 2),
        np.ones(len(run)),
    ]
    return Tokens(run, body, time, twin, np.column_stack(features)), readings, long


def _in_space(vectors: Array) -> Array:
    return np.pad(vectors, ((0, 0), (0, 3 - vectors.shape[1])))

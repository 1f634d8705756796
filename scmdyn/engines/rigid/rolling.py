"""The kernel that Python calls, which moves each draw in turn."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from scmdyn._arrays import Array
from scmdyn.engines.compiled.coupling import load_drive
from scmdyn.engines.compiled.jit import engine_entry, inline, kernel
from scmdyn.engines.compiled.vectors import get, put, read, write
from scmdyn.engines.interface import JOINED
from scmdyn.engines.rigid.laws import Laws, feel, follow_laws, leave_out, load_laws
from scmdyn.engines.rigid.library import call, trapped
from scmdyn.engines.rigid.records import Constants, World
from scmdyn.engines.rigid.stepping import advance

# MuJoCo prints a warning, and logs it in the working folder, if it has counted none of that kind.
QUIET = 1


class Call(NamedTuple):
    """What all draws of a call share: the inputs' cubics, and the networks' weights."""

    drive: Array
    modes: Array
    doubt: tuple[float, float]


class Draws(NamedTuple):
    """Arrays over `draw`. `units` has a length, a mass and an origin. `time` is from `epoch`."""

    sound: Array
    nodes: Array
    pairs: Array
    links: Array
    units: Array
    values: Array
    epoch: Array
    time: Array
    states: Array


@kernel
def _load(world: World, constants: Constants) -> None:
    clock = world.clock[0]
    for index in range(len(world.nodes)):
        node = world.nodes[index]
        if index < clock.bodies:
            put(node.gain, get(node.pull))
            if node.sunk:
                leave_out(node)
            mass, (x, y, z) = node.mass, get(node.moments)
            constants.body_mass[index + 1], constants.geom_rbound[index] = mass, node.reach
            write(constants.body_inertia[index + 1], 0, 3, (mass * x, mass * y, mass * z))
            write(constants.geom_size[index], 0, 3, get(node.size))
            write(constants.geom_pos[index], 0, 3, get(node.centre))
        else:
            if node.reach > 0:  # it is no plane
                constants.geom_rbound[index] = node.reach
                write(constants.geom_size[index], 0, 3, get(node.size))
            write(world.mocap_pos[index - clock.bodies], 0, 3, get(node.position))
            constants.mocap_quat[index - clock.bodies, 0] = node.real
            write(constants.mocap_quat[index - clock.bodies], 1, 3, get(node.axis))
    for index in range(len(world.qacc)):
        world.qacc_warmstart[index] = 0.0
    call(clock.setConst, clock.model, clock.data)


@kernel
def _store(world: World, states: Array) -> None:
    for index in range(len(states)):
        node, row = world.nodes[index], states[index]
        write(row, 0, 3, get(node.position))
        write(row, 3, 3, get(node.velocity))
        write(row, 6, 3, get(node.spin))
        row[9] = node.real
        write(row, 10, 3, get(node.axis))
        if world.clock[0].failed:
            for column in range(len(row)):
                row[column] = np.nan


@kernel
def _roll_each(world: World, constants: Constants, laws: Laws, shared: Call, draws: Draws) -> None:
    clock, settings = world.clock[0], laws.settings[0]
    for kind in range(len(constants.warnings)):
        constants.warnings[kind] = QUIET
    settings.fault = -1
    for draw in range(len(draws.nodes)):
        settings.epoch, time = draws.epoch[draw], draws.time[draw]
        for index in range(len(world.nodes)):
            world.nodes[index] = draws.nodes[draw, index]
        for index in range(len(world.pairs)):
            world.pairs[index] = draws.pairs[draw, index]
        for index in range(len(world.links)):
            world.links[index] = draws.links[draw, index]
        clock.time, clock.failed, clock.rate = time[0], not draws.sound[draw], 0.0
        clock.due, clock.asleep, clock.dose, clock.hardest = True, False, 0.0, 0.0
        clock.length, clock.mass = draws.units[draw, 0], draws.units[draw, 1]
        clock.capture = 2 * JOINED + shared.doubt[0] / clock.length
        clock.together, clock.coupled = shared.doubt[1] / clock.length, False
        for link in world.links:
            clock.coupled |= link.shared != 0
        put(settings.origin, read(draws.units[draw], 2, 3))
        if draws.sound[draw]:
            load_laws(world, laws, draws.values[draw], shared.modes)
            _load(world, constants)
            follow_laws(world, laws, clock.failed != 0)
        for frame in range(len(time)):
            if frame and not clock.failed:
                if settings.drive:
                    load_drive(settings, laws.memory, shared.drive[frame - 1])
                if frame == 1 and clock.forced:
                    _first_gains(world, laws)
                advance(world, laws, time[frame])
            _store(world, draws.states[draw, frame])
        for kind in range(len(constants.warnings)):
            if constants.warnings[kind] > QUIET:
                return
        if settings.fault >= 0:
            return
        for index in range(len(world.pairs)):
            draws.pairs[draw, index] = world.pairs[index]
        for index in range(clock.bodies):
            own, node = draws.nodes[draw, index], world.nodes[index]
            own.sunk_by, own.sunk_at, own.sunk_with = node.sunk_by, node.sunk_at, node.sunk_with
        clock.draw += 1


@inline
def _first_gains(world: World, laws: Laws) -> None:
    feel(world, laws, 0.0, 0.0)
    for node in world.nodes:
        put(node.gain, get(node.pull))


@engine_entry(Path(__file__).parent)
def roll(world: World, constants: Constants, laws: Laws, shared: Call, draws: Draws) -> int:
    """Move the draws in turn, until MuJoCo or a force fails. Returns how many are done."""
    clock = world.clock[0]
    clock.draw, clock.recorded = 0, 0
    trapped(clock.apply, clock.batch, _roll_each, (world, constants, laws, shared, draws))
    return clock.draw

"""Event timing. Each draw keeps its own clock, so none depends on the rest of its batch."""

from typing import NamedTuple

import torch
from torch import Tensor

from scmdyn.engines.differentiable.absorbing import absorbed
from scmdyn.engines.differentiable.contacts import Gaps
from scmdyn.engines.differentiable.crossing import first_crossings
from scmdyn.engines.differentiable.flight import TURN, Flight
from scmdyn.engines.differentiable.ground import Grip, Ground
from scmdyn.engines.differentiable.holding import Friction, Holding
from scmdyn.engines.differentiable.impacts import Impacts
from scmdyn.engines.differentiable.movers import steering
from scmdyn.engines.differentiable.resting import Support
from scmdyn.engines.differentiable.solvers import Solver
from scmdyn.engines.interface import CRUSHED
from scmdyn.physics.algebra import norm, ratio

# A draw that needs more steps than this in one frame cannot be integrated.
_MOST_STEPS = 20_000
# Waves of impacts at one instant, beyond one for each contact, before all are made inelastic.
_SPARE_WAVES = 48


class _Touch(NamedTuple):
    """The contacts of a state after its impacts, with the speed below which each rests."""

    gaps: Gaps
    tolerance: Tensor
    calm: Tensor


class Events:
    """Nothing touches the bodies that are `gone[draw, body]`."""

    def __init__(
        self, flight: Flight, impacts: Impacts | None, solver: Solver, gone: Tensor | None = None
    ) -> None:
        self._flight = flight
        self._impacts = impacts
        self._solver = solver
        self._gone = gone
        self._ground = Ground(flight) if flight.scene.grounds else None

    def frame(self, time: Tensor, state: Tensor, span: Tensor) -> Tensor:
        """The state after `span[draw]`, with every impact on the way."""
        left = span
        going = state.isfinite().flatten(1).all(1)
        for _ in range(_MOST_STEPS):
            now = time + (span - left)
            rate = self._flight.rate(now, state, span)
            lost = going & ~(rate * left < TURN * _MOST_STEPS)
            if lost.any():
                state, going = state.masked_fill(lost[:, None, None], torch.nan), going & ~lost
            if self._impacts is None:
                gripped, grip, longest = self._gripped(now, state, None, None)
                step, more = _limited(left, rate, going, longest)
                friction = self._friction(now, gripped, grip, step, span, None)
                moved = self._move(now, gripped, step, None, friction)
            else:
                moved, step, more = self._step(self._impacts, now, state, left, span, rate, going)
            state = torch.where(going[:, None, None], moved, state)
            left, going = left - step, going & more
            if not going.any():
                return state
        return state.masked_fill(going[:, None, None], torch.nan)

    def staged(
        self, impacts: Impacts, time: Tensor, state: Tensor, going: Tensor
    ) -> tuple[Impacts, Tensor, Tensor | None, Tensor | None]:
        """The impacts and the state once fixtures have moved and absorbed.

        Also gives the balls that are sunk, and for how long the fixtures go straight on.
        """
        scene, contacts, sunk = self._flight.scene, impacts.contacts, self._gone
        if not (scene.routes or scene.sinks):
            return impacts, state, None, None
        moving = steering(self._flight.bodies, time) if scene.routes else None
        if scene.sinks:
            state, sunk = absorbed(impacts.among(contacts.during(moving, sunk)), time, state, going)
            sunk = sunk if self._gone is None else sunk | self._gone
        straight = None if moving is None else moving.straight
        return impacts.among(contacts.during(moving, sunk)), state, sunk, straight

    def collide(
        self, impacts: Impacts, time: Tensor, state: Tensor, going: Tensor
    ) -> tuple[Tensor, _Touch]:
        """Resolves the contacts that approach, then those that this sets approaching, and so on."""
        contacts = impacts.contacts
        gaps, tolerance = contacts.gaps(state), contacts.tolerance(state)
        touching = (gaps.gap < tolerance) & going[:, None]
        if not touching.any():
            return state, _Touch(gaps, tolerance, torch.zeros_like(tolerance))
        noise, calm = self._quiet_speeds(impacts, time, state, tolerance)
        last = touching.shape[1] + _SPARE_WAVES
        open_ = touching
        for wave in range(last + 1):
            approaching = open_ & (gaps.speed < -noise)
            if not approaching.any():
                break
            hit = approaching & (gaps.speed < -calm)
            # Where nothing is hit, the slow contacts are stopped together, and the draw is done.
            lively = hit.any(1, keepdim=True) & (wave < last)
            chosen = torch.where(lively, hit, open_ & approaching.any(1, keepdim=True))
            bounces = lively & (contacts.coefficients(gaps.speed)[0] * gaps.speed < -calm)
            state = impacts.strike(time, state, gaps, chosen, hit, bounces)
            gaps, open_ = contacts.gaps(state), open_ & lively
        return state, _Touch(gaps, tolerance, calm)

    @torch.no_grad()
    def _quiet_speeds(
        self, impacts: Impacts, time: Tensor, state: Tensor, tolerance: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The speed that is only rounding, and the speed of a bounce as high as `tolerance`."""
        velocity, ends = self._flight.scene.velocity, impacts.contacts.pairs.signs.abs()
        fastest = norm(state[..., velocity]).amax(1, keepdim=True)
        if impacts.contacts.carried is not None:
            fastest = fastest.maximum(norm(impacts.contacts.carried).amax(1, keepdim=True))
        noise = self._flight.bodies.precision**0.7 * fastest
        pull = norm(self._flight.derivative(time, state)[..., velocity])
        if self._ground is not None:
            pull = pull.maximum(self._ground.strongest)
        return noise, noise + (2 * tolerance * (pull[:, None] * ends).amax(-1)).sqrt()

    def _step(
        self,
        impacts: Impacts,
        time: Tensor,
        state: Tensor,
        left: Tensor,
        frame: Tensor,
        rate: Tensor,
        going: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Goes as far as the next impact. Gives the state, the step, and who has further to go."""
        impacts, state, sunk, longest = self.staged(impacts, time, state, going)
        state, touch = self.collide(impacts, time, state, going)
        resting = (touch.gaps.gap < touch.tolerance) & (touch.gaps.speed <= touch.calm)
        resting &= going[:, None]
        if impacts.contacts.carried is not None:
            speed = norm(impacts.contacts.carried).amax(1, keepdim=True)
            crushed = (resting & (touch.gaps.speed < -CRUSHED * speed - touch.calm)).any(1)
            state = state.masked_fill(crushed[:, None, None], torch.nan)
            going, resting = going & ~crushed, resting & ~crushed[:, None]
        longest = _least(longest, impacts.contacts.smooth_for(state, touch.gaps.gap))
        touched = resting.to(state) @ impacts.contacts.pairs.signs.abs() > 0
        state, grip, longest = self._gripped(time, state, touched, longest)
        support = None
        if resting.any():
            rate = torch.maximum(rate, self._rolling_rate(impacts, state, resting))
            step, more = _limited(left, rate, going, longest)
            friction = self._friction(time, state, grip, step, frame, (impacts, resting))
            holding = impacts, time, state, touch.gaps, resting
            support = Support(*holding, self._solvable(step, frame), friction.acceleration)
            if (support.share < 1).any():
                step, more = step * support.share, more | (support.share < 1)
                support = Support(*holding, self._solvable(step, frame), friction.acceleration)
            friction = friction._replace(acceleration=support.acceleration)
        else:
            step, more = _limited(left, rate, going, longest)
            friction = self._friction(time, state, grip, step, frame, None)
        moved = self._move(time, state, step, support, friction)
        share, contact = self._first_impact(impacts, touch, moved, step, ~resting)
        closes = share <= 1
        if closes.any():
            step = torch.where(closes, step.detach() * share.clamp(max=1), step)
            moved = self._move(time, state, step, support, friction)
            extra = friction.acceleration
            moved, step = self._land(impacts, time, moved, step, extra, closes, contact)
        if sunk is not None:
            moved = torch.where(sunk[..., None], state, moved)
        return moved, step, (more | closes) & going

    def _gripped(
        self, time: Tensor, state: Tensor, touched: Tensor | None, longest: Tensor | None
    ) -> tuple[Tensor, Grip | None, Tensor | None]:
        """The state as the ground takes it, and the `longest` step, which the ground may cut."""
        if self._ground is None:
            return state, None, longest
        state, grip = self._ground.grip(time, state, touched)
        return state, grip, _least(longest, self._ground.lasting(grip))

    def _solvable(self, step: Tensor, frame: Tensor) -> Tensor:
        """A step that is long enough for an impulse over it to tell a force."""
        return step.maximum(frame.detach() * self._flight.bodies.precision**0.4)

    def _friction(
        self,
        time: Tensor,
        state: Tensor,
        grip: Grip | None,
        step: Tensor,
        frame: Tensor,
        resting: tuple[Impacts, Tensor] | None,
    ) -> Friction:
        if self._ground is None or grip is None:
            return Friction()
        extra = self._ground.acceleration(grip, step)
        if not grip.coupled.any():
            return Friction(extra)
        holding = Holding(self._flight, self._ground, self._solver)
        return holding.friction(time, state, self._solvable(step, frame), grip, extra, resting)

    def _move(
        self, time: Tensor, state: Tensor, step: Tensor, support: Support | None, friction: Friction
    ) -> Tensor:
        moved = self._flight.restore(self._flight.step(time, state, step, friction.acceleration))
        if self._ground is None or friction.held is None:
            return moved if support is None else support.settle(moved, step, None)
        moved = self._ground.pinned(moved, state, friction.held)
        if support is None:
            return moved
        moved = support.settle(moved, step, friction.held & ~self._ground.linked)
        return self._ground.pinned(moved, state, friction.held)

    @torch.no_grad()
    def _rolling_rate(self, impacts: Impacts, state: Tensor, resting: Tensor) -> Tensor:
        """How fast the normals of resting contacts turn, now or after falling for a step."""
        contacts = impacts.contacts
        speed = norm(contacts.relative(state))
        falling = norm(self._flight.bodies.gravity).amax(1, keepdim=True) / contacts.reach
        rate = torch.maximum(speed / contacts.reach, falling.sqrt())
        return (rate * (resting & ~contacts.flat)).amax(1)

    @torch.no_grad()
    def _first_impact(
        self, impacts: Impacts, touch: _Touch, moved: Tensor, step: Tensor, watched: Tensor
    ) -> tuple[Tensor, Tensor]:
        contacts = impacts.contacts
        before, after = touch.gaps, contacts.gaps(moved, step)
        # Between balls the measure is (distance² − reach²) / 2 reach, which straight motion
        # makes a parabola. The cubic is then exact however far the balls fly in one step.
        bend = ~contacts.flat / contacts.reach
        ends = []
        for gap, speed, _ in (before, after):
            ends += [gap * (1 + bend * gap / 2), speed * (1 + bend * gap) * step[:, None]]
        watched = watched & (step > 0)[:, None]
        found = first_crossings(
            torch.stack(ends, -1).cpu().double().numpy(), watched.cpu().contiguous().numpy()
        )
        share, contact = step.new_tensor(found[0]), torch.as_tensor(found[1], device=step.device)
        # A gap that all but closes as the step ends is an impact too, and needs its gradient.
        near = watched & (after.gap < touch.tolerance) & (after.speed < 0) & (share > 1)[:, None]
        late, which = near.max(1)
        return share.masked_fill(late, 1.0), torch.where(late, which, contact)

    def _land(
        self,
        impacts: Impacts,
        time: Tensor,
        state: Tensor,
        step: Tensor,
        extra: Tensor | None,
        closes: Tensor,
        contact: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """One Newton step onto gap = 0, which also gives the time of impact its gradient."""
        gaps = impacts.contacts.gaps(state, step)
        gap, speed = (x.gather(1, contact[:, None])[:, 0] for x in gaps[:2])
        with torch.no_grad():
            slope = self._flight.derivative(time + step, state, extra)
            # A graze, or the top of a hop inside an overlap, has no root nearby.
            trusted = closes & (speed < 0) & (gap.abs() < -0.1 * speed * step)
        delay = ratio(gap, -speed.detach() * trusted)
        return state + delay[:, None, None] * slope, step + delay


def _least(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else torch.where(b < a, b, a)


def _limited(
    left: Tensor, rate: Tensor, going: Tensor, longest: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The next step, and whether it falls short of the end of the frame."""
    short = rate * left > TURN
    step = torch.where(short, TURN / rate, left)
    if longest is not None:
        short, step = short | (longest < step), torch.where(longest < step, longest, step)
    return step.masked_fill(~going, 0.0), short

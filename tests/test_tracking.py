"""`track_video`, on clips whose truth is known and on real footage."""

import tracemalloc

import av
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from footage import RED, WHITE, YELLOW, Thing, backdrop, bouncing, line, pictures, truth, write
from PIL import Image
from scipy.ndimage import map_coordinates

import scmdyn as sd

pytestmark = pytest.mark.filterwarnings("error::scmdyn.InferenceWarning")

FRAMES = np.arange(24)
PAIR = [Thing(line((30, 40), (6.3, 1.1))), Thing(line((200, 130), (-4.4, -0.7)), 12, RED)]


def pointed(things, moment=0):
    """A little off each centre, as a person would point."""
    return {body: np.round(thing.path(moment) + 1.4) for body, thing in enumerate(things)}


def errors(tracks, things, moments=FRAMES):
    return np.linalg.norm(tracks.position.values - truth(things, moments), axis=-1)


def tracked(folder, things, moments=FRAMES, named=None, frame=0, **options):
    path = write(folder / "clip.mp4", pictures(things, moments, **options))
    return sd.track_video(path, pointed(things[:named], moments[frame]), frame=frame)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write(tmp_path_factory.mktemp("clip") / "pair.mp4", pictures(PAIR, FRAMES))


@pytest.fixture(scope="module")
def tracks(clip):
    return sd.track_video(clip, pointed(PAIR))


def test_it_is_accurate_below_a_pixel_and_knows_how_far(tracks):
    assert errors(tracks, PAIR).max() < 0.4
    scores = (tracks.position - truth(PAIR, FRAMES)) / tracks.position_sd
    assert 0.4 < np.sqrt(np.square(scores).mean()) < 2.5
    np.testing.assert_allclose(tracks.time, FRAMES / 30)
    np.testing.assert_allclose(tracks.radius, [9, 12], atol=0.5)


def test_any_frame_may_be_pointed_at(clip):
    for frame in (14, 23):
        assert errors(sd.track_video(clip, pointed(PAIR, frame), frame=frame), PAIR).max() < 0.4


def test_scale_and_fps_set_the_units(clip, tracks):
    scaled = sd.track_video(clip, pointed(PAIR), scale=0.002, fps=240)
    for name in ("position", "position_sd", "radius"):
        np.testing.assert_allclose(scaled[name], 0.002 * tracks[name])
    np.testing.assert_allclose(scaled.time, FRAMES / 240)


@pytest.mark.parametrize(
    "look",
    [
        {"radius": 3.5},
        {"radius": 25, "shaded": True, "colour": YELLOW},
        {"radius": 14, "mark": RED, "spin": 0.4},
        {"radius": 7, "aspect": 1.5, "spin": 0.03},
    ],
    ids=["small", "shaded", "marked", "oblong"],
)
def test_bodies_of_other_looks(tmp_path, look):
    things = [Thing(line((40, 120), (6.7, -11), (0, 0.9)), **look)]
    assert errors(tracked(tmp_path, things), things).max() < 1


def test_a_striped_ball_is_followed_as_it_rolls(tmp_path):
    things = [Thing(line((40, 120), (6.7, -11), (0, 0.9)), 12, stripe=RED)]  # both colours show
    error = errors(tracked(tmp_path, things), things)
    assert np.median(error) < 0.4 and error.max() < 1.5


def test_a_blurred_body_is_placed_at_the_middle_of_its_smear(tmp_path):
    things, moments = [Thing(line((20, 140), (13, -18), (0, 2.2)), 6)], FRAMES[:15]
    assert errors(tracked(tmp_path, things, moments, shutter=0.5), things, moments).max() < 1


@pytest.mark.parametrize(("seed", "named"), [(0, 4), (1, 4), (2, 2), (3, 1)])
def test_bodies_that_look_alike_keep_their_names_through_collisions(tmp_path, seed, named):
    moments = np.arange(30)
    things = [Thing(path) for path in bouncing(4, 9, 9, len(moments), seed=seed)]
    found = tracked(tmp_path, things, moments, named)
    assert np.ptp(truth(things, moments)[:, 1::2], axis=0).max() > 20  # one at rest was struck
    assert errors(found, things[:named], moments).max() < 1


@pytest.mark.parametrize("frame", [0, 23])
def test_a_ball_that_rests_on_a_plate_is_not_taken_for_a_mark_on_it(tmp_path, frame):
    ball = Thing(lambda t: np.array([80 + 7 * max(abs(t - frame) - 8, 0), 80.0]), 7, RED)
    things = [Thing(line((80, 80), (0, 0)), 35), ball]
    path = write(tmp_path / "clip.mp4", pictures(things, FRAMES))
    found = sd.track_video(path, {"ball": (80, 80)}, frame=frame)
    assert np.nanmax(errors(found, [ball])) < 1 and found.position.notnull().mean() > 0.8


def test_a_shadow_is_no_part_of_its_body(tmp_path):
    ball = Thing(line((40, 60), (6, 2)), 11, RED)
    shadow = Thing(line((47, 67), (6, 2)), 11, (76, 72, 64))
    frames = pictures([shadow, ball], FRAMES, backdrop(colour=(190, 180, 160)))
    found = sd.track_video(write(tmp_path / "clip.mp4", frames), pointed([ball]))
    assert errors(found, [ball]).max() < 0.6


@pytest.mark.parametrize("named", [2, 4])
def test_the_balls_of_a_newtons_cradle_are_told_apart(tmp_path, named):
    things = [
        Thing(lambda t: np.array([100.0 - 8 * max(10 - t, 0), 80])),
        Thing(line((118, 80), (0, 0))),
        Thing(line((136, 80), (0, 0))),
        Thing(lambda t: np.array([154.0 + 5 * max(t - 10, 0), 80])),
    ]
    assert errors(tracked(tmp_path, things, named=named), things[:named]).max() < 1


def test_a_hidden_body_is_nan_until_it_shows_again(tmp_path):
    def screen(picture, _):
        picture[:, 90:140] = 90

    things = [Thing(line((30, 80), (7, 0.5)))]
    error = errors(tracked(tmp_path, things, after=screen), things)[:, 0]
    depth = 25 - np.abs(truth(things, FRAMES)[:, 0, 0] - 115)
    assert np.isnan(error[depth > 9]).all() and np.isfinite(error[depth < -9]).all()
    assert np.nanmax(error) < 1.5


def test_a_body_that_has_left_is_not_found_in_its_twin(tmp_path):
    things = [Thing(line((150, 60), (9, 0))), Thing(line((215, 95), (-1, 0)))]
    error = errors(tracked(tmp_path, things, named=1), things[:1])[:, 0]
    assert error[:9].max() < 0.5 and np.isnan(error[11:]).all()


@pytest.mark.parametrize("rotation", [90, 180, -90])
def test_a_turned_phone_is_read_as_a_player_shows_it(tmp_path, rotation):
    path = write(tmp_path / "clip.mov", pictures(PAIR, FRAMES[:6]), rotation=rotation)
    assert errors(sd.track_video(path, pointed(PAIR)), PAIR, FRAMES[:6]).max() < 0.4


def test_uneven_frames_keep_their_times(tmp_path):
    moments = np.array([0, 1, 2, 3.4, 4, 5, 8, 9, 10.3, 11, 12])
    path = write(tmp_path / "clip.mp4", pictures(PAIR, moments), stamps=moments)
    found = sd.track_video(path, pointed(PAIR))
    np.testing.assert_allclose(found.time, moments / 30, atol=1e-4)
    assert errors(found, PAIR, moments).max() < 0.4


@pytest.mark.parametrize(
    "moments",
    [np.floor(np.arange(27) * 0.8), np.where(np.isin(FRAMES, (7, 15)), FRAMES - 1, FRAMES)],
    ids=["to raise the rate", "in place of lost ones"],
)
def test_repeated_frames_are_left_out_and_the_motion_stays_even(tmp_path, moments):
    found = tracked(tmp_path, PAIR, moments)
    fresh = np.diff(moments, prepend=-1) > 0
    assert (found.position.notnull().all(("body", "axis")) == fresh).all()
    time = found.time.values[fresh]
    np.testing.assert_allclose(time / time[-1], moments[fresh] / moments[-1], atol=1e-6)


def test_a_bounce_midway_between_two_frames_is_no_repeat(tmp_path):
    things = [Thing(lambda t: np.array([200 - 6 * abs(t - 11.5), 80]))]
    found = tracked(tmp_path, things)
    assert errors(found, things).max() < 0.4
    np.testing.assert_allclose(found.time, FRAMES / 30)


def test_a_slanted_view_is_measured_in_its_plane(tmp_path):
    to_table = np.array([[1.0, 0.25, -35], [0, 1.5, -15], [0, 0.002, 0.95]])

    def on_table(pixels):
        lifted = np.concatenate([pixels, np.ones_like(pixels[..., :1])], -1) @ to_table.T
        return lifted[..., :2] / lifted[..., 2:]

    columns, rows = np.moveaxis(on_table(np.mgrid[:240, :160].T.astype(float)), -1, 0)
    things = [Thing(line((30, 30), (5, 4)), 11)]
    slanted = (
        np.stack([map_coordinates(c, (rows, columns), order=1) for c in picture.transpose(2, 0, 1)])
        for picture in pictures(things, FRAMES)
    )
    path = write(tmp_path / "clip.mp4", (each.transpose(1, 2, 0) for each in slanted))
    corners = np.array([(40, 20), (220, 20), (220, 140), (40, 140)], float)
    start = np.linalg.solve(to_table, (30, 30, 1))
    plane = corners, on_table(corners) * (1, -1)
    found = sd.track_video(path, {0: start[:2] / start[2]}, plane=plane)
    assert errors(found, things).max() < 0.5
    assert found.radius.item() == pytest.approx(11, abs=0.6)


def test_a_folder_of_pictures_is_read_in_the_order_of_their_numbers(tmp_path):
    for number, pixels in enumerate(pictures(PAIR, FRAMES[:12])):
        Image.fromarray(pixels).save(tmp_path / f"frame{number}.png")
    assert errors(sd.track_video(tmp_path, pointed(PAIR), fps=10), PAIR, FRAMES[:12]).max() < 0.2
    with pytest.raises(sd.InputError, match="fps="):
        sd.track_video(tmp_path, pointed(PAIR))
    Image.new("RGB", (20, 20)).save(tmp_path / "frame12.png")
    with pytest.raises(sd.InputError, match="20 by 20"):
        sd.track_video(tmp_path, pointed(PAIR), fps=10)


def test_memory_does_not_grow_with_the_clip(tmp_path):
    things, peaks = [Thing(line((30, 40), (1, 0.5)))], []
    for count in (10, 70):
        path = write(tmp_path / "clip.mp4", pictures(things, np.arange(count)))
        tracemalloc.start()
        sd.track_video(path, pointed(things), radius=9)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 5 * 240 * 160 * 3


SQUARE = [(0, 0), (100, 0), (100, 100), (0, 100)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": {"ghost": (120, 90)}}, "'ghost' is on nothing"),
        ({"start": {"a": (30, 400)}}, "240 columns and 160 rows"),
        ({"start": {"a": (30, 40), "b": (32, 41)}}, "on one body"),
        ({"start": [(30, 40)]}, "must point at each body"),
        ({"start": {"a": (30, np.nan)}}, r"must be \(column, row\)"),
        ({"frame": 24}, "0 to 23"),
        ({"frame": -1}, "whole number"),
        ({"radius": 0.03}, "in pixels"),
        ({"radius": {"blue": 9}}, "blue"),
        ({"fps": 0}, "fps"),
        ({"scale": 1, "plane": (SQUARE, SQUARE)}, "not both"),
        ({"plane": (SQUARE[:3], SQUARE[:3])}, "four or more"),
        ({"plane": (SQUARE, [(0, 0), (1, 0), (0, 1), (1, 1)])}, "check their order"),
        ({"plane": (SQUARE, [(0, 0), (1, 0), (2, 0), (0, 1)])}, "one line"),
    ],
)
def test_bad_arguments_are_named(clip, options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.track_video(clip, **({"start": pointed(PAIR)} | options))


def test_what_is_no_video_is_refused(tmp_path):
    (tmp_path / "notes.mp4").write_text("time,x\n0,1\n")
    for name, message in (("notes.mp4", "decoded"), ("lost.mp4", "not a file"), (".", "pictures")):
        with pytest.raises(sd.InputError, match=message):
            sd.track_video(tmp_path / name, {"a": (1, 1)})


def test_the_plot_draws_the_tracks_on_their_frames(tracks):
    figure = sd.plot_tracks(tracks.isel(time=slice(5, None)), frames=[7, 20])
    for ax, frame in zip(figure.axes, (7, 20), strict=True):
        column, row = ax.lines[0].get_xydata()[-1]
        np.testing.assert_allclose((column, row), PAIR[0].path(frame), atol=0.4)
        np.testing.assert_allclose(ax.images[0].get_array()[int(row), int(column)], WHITE, atol=20)
    plt.close(figure)
    with pytest.raises(sd.InputError, match="which footage"):
        sd.plot_tracks(sd.trajectory(tracks.position.values, tracks.time.values))


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
def test_a_clip_becomes_a_counterfactual_drawn_on_it(tmp_path):
    # A puck at 8 pixels a frame meets one of twice its mass, head on and elastically, in frame 9.
    light = Thing(lambda t: np.array([110 + (8 if t < 9 else -8 / 3) * (t - 9), 80]))
    heavy = Thing(lambda t: np.array([128 + 16 / 3 * max(t - 9, 0), 80]), colour=RED)
    frames = pictures([light, heavy], FRAMES, backdrop(texture=3))
    path = write(tmp_path / "clip.mp4", frames)
    tracks = sd.track_video(path, pointed([light, heavy]), scale=0.002)
    graph = nx.Graph([(0, 1, {"part": sd.Contact(dist.Uniform(0.5, 1))})])
    graph.add_node(0, part=sd.Ball(0.018, 1.0))
    graph.add_node(1, part=sd.Ball(0.018, dist.LogNormal(0, 1)))
    world = sd.SCM(graph).abduct(tracks, draws=100, seed=0)
    assert world.posterior.mass.sel(body=1).median() == pytest.approx(2, rel=0.03)

    forecast, ax = world.do(remove=[1]).predict(), plt.subplots()[1]
    forecast.animate(over=tracks, ax=ax).save(tmp_path / "film.mp4", dpi=21)
    with av.open(tmp_path / "film.mp4") as film:
        assert len(list(film.decode(video=0))) == len(FRAMES)
    np.testing.assert_allclose(ax.lines[0].get_xydata()[-1], (110 + 8 * 14, 80), atol=2)
    column = round(light.path(23)[0])
    np.testing.assert_allclose(ax.images[0].get_array()[80, column], WHITE, atol=20)
    with pytest.raises(sd.InputError, match="elsewhere than these tracks"):
        forecast.animate(over=sd.track_video(path, pointed([light, heavy])))
    plt.close("all")


def test_a_real_toss_agrees_with_its_authors_track(data_folder):
    folder = data_folder / "real" / "video"
    marked = pd.read_csv(folder / "toss_track.csv")
    found = sd.track_video(folder / "toss.mp4", {"ball": (131, 208)}, frame=2)
    apart = found.position.values[marked.frame, 0] * (1, -1) - marked[["x", "y"]].values
    assert np.linalg.norm(apart - np.median(apart, axis=0), axis=1).max() < 1.5

"""Frames against closed forms, and runs against the frames that were made of them."""

from fractions import Fraction

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

import scmdyn as sd

TIME = np.arange(20) / 25
SCM = sd.systems.bouncing_balls(2, radius=0.1, mass=1.0, restitution=sd.OneOf([0.5, 0.9]))


def coloured(frame):
    """The share of each pixel that is not grey, where no body covers another."""
    return np.ptp(frame.astype(float), axis=-1)


def outline(part):
    """Points on the surface, in the body's axes."""
    turn = np.linspace(0, 2 * np.pi, 200)
    if isinstance(part, sd.Box):
        return (np.indices((2, 2, 2)).reshape(3, -1).T - 0.5) * part.size
    if isinstance(part, sd.Cylinder):
        return np.array([[0.3 * np.cos(a), y, 0.3 * np.sin(a)] for a in turn for y in (-0.6, 0.6)])
    points = np.random.default_rng(0).standard_normal((5000, 3))
    return part.radius * points / np.linalg.norm(points, axis=1, keepdims=True)


@given(
    st.sampled_from(
        [sd.Ball(0.5, 1.0), sd.Box((1.0, 0.5, 0.8), 1.0), sd.Cylinder(0.3, 1.2, 1.0, axis="y")]
    ),
    st.integers(0, 1000),
)
def test_a_silhouette_is_the_hull_of_the_projected_surface(part, seed):
    graph, rng = nx.Graph(gravity=(0, 0, 0)), np.random.default_rng(seed)
    graph.add_node(0, part=part)
    place, turn = rng.uniform(-0.6, 0.6, 3), Rotation.from_rotvec(rng.normal(size=3))
    run = sd.trajectory([[place]], [0], orientation=[[turn.as_quat()[[3, 0, 1, 2]]]])
    (frame,) = sd.Camera((0, 0, 0), 4.0, pixels=128).render(sd.SCM(graph), run)
    points = place + turn.apply(outline(part))  # the eye is 10 above, with y up the frame
    pixels = 64 + 320 * points[:, :2] * [1, -1] / (10 - points[:, 2:])
    sides = ConvexHull(pixels).equations
    outside = ((np.indices((128, 128)).T + 0.5) @ sides[:, :2].T + sides[:, 2]).max(axis=-1)
    assert (coloured(frame)[outside < -0.8] > 20).all()
    assert (coloured(frame)[outside > 0.8] == 0).all()


def test_the_nearer_body_hides_the_farther():
    graph = nx.Graph(gravity=(0, 0, 0))
    graph.add_nodes_from([0, 1], part=sd.Ball(0.4, 1.0))
    run = sd.trajectory([[[0, 0, 1], [0, 0, 0]], [[0, 0, 0], [0, 0, 1]]], [0, 1])
    first, second = sd.Camera((0, 0), 4.0, pixels=32).render(sd.SCM(graph), run)[:, 16, 16]
    assert first.argmax() == 0 == second.argmin()  # red, and then its opposite


@pytest.fixture(scope="module")
def reader():
    runs = SCM.simulate(TIME, episodes=100, seed=0)
    return sd.Derenderer(sd.Camera.around(SCM, runs, pixels=48)).fit(SCM, runs, steps=150, seed=0)


@pytest.fixture(scope="module")
def run():
    start = {"position": [[0.2, 0.4], [0.6, 0.45]], "velocity": [[0.8, 0], [0, 0]]}
    return SCM.simulate(TIME, **start, restitution=0.5, seed=0)


@pytest.fixture
def video(reader, run, tmp_path):
    pytest.importorskip("av")
    reader.camera.film(SCM, run, tmp_path / "run.mp4")
    return tmp_path / "run.mp4"


@pytest.mark.filterwarnings("ignore::scmdyn.InferenceWarning")
def test_from_a_file_to_the_hidden_restitution(reader, run, video):
    seen = reader.read(video)
    np.testing.assert_allclose(seen.time, TIME)
    assert (
        abs(seen.position - run.position.values).max(skipna=False) < 0.5 * reader.camera.width / 48
    )
    posterior = SCM.abduct(seen, draws=50, seed=0).posterior
    assert (posterior.restitution.sel(edge="0-1") == 0.5).mean() > 0.9


@pytest.mark.parametrize("compressed", [False, True])
def test_the_stated_sd_fits_the_errors(reader, compressed, request):
    runs, scores = SCM.simulate(TIME, episodes=10, seed=1), []
    for index in range(10):
        run = runs.isel(episode=index)
        video = request.getfixturevalue("video") if compressed else reader.camera.render(SCM, run)
        if compressed:
            reader.camera.film(SCM, run, video)
        seen = reader.read(video, fps=25)
        scores.append(abs(seen.position - run.position) / seen.position_sd)
    assert 0.8 < np.mean(np.array(scores) < 1.645) < 0.97


def test_a_removed_body_is_absent_and_one_out_of_view_is_unseen(reader, run):
    alone = reader.read(reader.camera.render(SCM, run.isel(body=[1])), fps=25)
    assert alone.present.all("time").values.tolist() == [False, True]
    away = run.copy(deep=True)
    away.position[5:8, 0] = 3.0
    seen = reader.read(reader.camera.render(SCM, away), fps=25)
    assert seen.present.all() and np.flatnonzero(seen.position[:, 0, 0].isnull()).tolist() == [
        5,
        6,
        7,
    ]


def test_it_reads_the_same_after_saving(reader, run, tmp_path):
    reader.save(tmp_path / "reader.scmdyn")
    frames, other = reader.camera.render(SCM, run), sd.load(tmp_path / "reader.scmdyn")
    xr.testing.assert_identical(reader.read(frames, fps=25), other.read(frames, fps=25))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_file_that_is_cut_short_is_named(reader, run, video, suffix):
    reader.camera.film(SCM, run, path := video.with_suffix(suffix))
    np.testing.assert_allclose(reader.read(path).time, TIME)
    for kept in (0, 0.5, 0.8):
        (cut := path.with_stem("cut")).write_bytes(
            path.read_bytes()[: int(kept * path.stat().st_size)]
        )
        with pytest.raises(sd.InputError, match=f"cut{suffix}"):
            reader.read(cut)


def write(path, frames, *, start=0, hold=0, turn=0, mirror=False):
    """At 25 frames a second, from the second `start`, with the last held for `hold` seconds."""
    av = pytest.importorskip("av")
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 25, {"crf": "5"})
        stream.height, stream.width = frames.shape[1:3]
        if turn or mirror:
            stream.set_display_rotation(turn, hflip=mirror)
        packets = []
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts, frame.time_base = 25 * start + index, Fraction(1, 25)
            packets += stream.encode(frame)
        packets += stream.encode()
        last = max(packet.pts for packet in packets)
        for packet in packets:
            packet.duration = 1 + 25 * hold * (packet.pts == last)
        file.mux(packets)
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".flv"])
@pytest.mark.parametrize("clock", [{}, {"start": 10}, {"hold": 2}], ids=str)
def test_a_whole_file_is_not_called_cut_short(reader, run, tmp_path, suffix, clock):
    path = write(tmp_path / f"run{suffix}", reader.camera.render(SCM, run), **clock)
    np.testing.assert_allclose(reader.read(path).time, TIME)
    path.write_bytes(path.read_bytes()[: int(0.8 * path.stat().st_size)])
    with pytest.raises(sd.InputError, match=f"run{suffix}"):
        reader.read(path)


@pytest.mark.parametrize(("turn", "mirror"), [(90, False), (180, False), (-90, False), (90, True)])
def test_frames_are_read_as_a_player_shows_them(reader, run, tmp_path, turn, mirror):
    shown = reader.camera.render(SCM, run)
    # A player turns the stored frame anticlockwise, and then mirrors it.
    stored = np.rot90(shown[:, :, ::-1] if mirror else shown, -turn // 90, axes=(1, 2))
    seen = reader.read(write(tmp_path / "run.mp4", stored, turn=turn, mirror=mirror))
    assert abs(seen.position - run.position.values).max(skipna=False) < reader.camera.width / 48


def test_a_film_does_not_depend_on_where_the_clock_starts(reader, run, video):
    for name, start in (("a.mp4", 0), ("b.mp4", 1.7e9)):
        fast = run.assign_coords(time=start + np.arange(20) / 5000)
        reader.camera.film(SCM, fast, video.with_name(name))
    assert video.with_name("a.mp4").read_bytes() == video.with_name("b.mp4").read_bytes()


def test_arguments_are_read_by_label(reader, run):
    for centre in (pd.Series({"y": 2.0, "x": 1.0}), torch.tensor([1.0, 2.0], requires_grad=True)):
        assert sd.Camera(centre, 1).centre == (1, 2)
    frames = reader.camera.render(SCM, run)
    xr.testing.assert_equal(reader.read(torch.tensor(frames), fps=25), reader.read(frames, fps=25))


def test_a_list_of_other_files_is_not_followed(reader, video):
    (listing := video.with_stem("list")).write_text(f"ffconcat version 1.0\nfile {video.name}\n")
    with pytest.raises(sd.InputError, match=r"list\.mp4 cannot be decoded"):
        reader.read(listing)


def test_other_footage_is_sent_to_a_tracker(reader, run):
    frames = reader.camera.render(SCM, run)
    with pytest.raises(sd.InputError, match="read_tracks"):
        reader.read(0 * frames, fps=25)
    with pytest.warns(sd.InferenceWarning, match="read_tracks"):
        reader.read(np.where(coloured(frames)[..., None] > 0, frames, frames // 2), fps=25)


def test_mistakes_are_named(reader, run, video):
    camera, frames = reader.camera, reader.camera.render(SCM, run)
    many = SCM.simulate(TIME, episodes=10, seed=0)
    for call, words in (
        (lambda: sd.Camera((0, 0), -1), "width"),
        (lambda: sd.Camera((0, 0), 1, pixels=50), "multiple of 4"),
        (lambda: sd.Camera("12", 1), "centre"),
        (lambda: sd.Camera((True, False), 1), "centre"),
        (lambda: camera.film(SCM, run, 5), "path"),
        (lambda: reader.read(frames, fps=True), "fps"),
        (lambda: camera.render(SCM, many), "one run"),
        (lambda: camera.film(SCM, run, video.with_suffix(".txt")), "ends in .mp4"),
        (lambda: camera.film(SCM, run.isel(time=[0, 1, 5]), video), "evenly spaced"),
        (lambda: sd.Derenderer(camera).read(video), "not trained"),
        (lambda: sd.Derenderer(camera).fit(SCM, run), "10 runs or more"),
        (
            lambda: sd.Derenderer(sd.Camera((9, 9), 1, pixels=32)).fit(SCM, many, steps=5),
            "hardly sees",
        ),
        (lambda: reader.read(frames), "fps"),
        (lambda: reader.read(frames / 255, fps=25), "uint8"),
        (lambda: reader.read(video.with_stem("none")), "none.mp4 is not a file"),
    ):
        with pytest.raises(sd.InputError, match=words):
            call()

"""`from_markers` against bodies whose poses are known, and C3D files that another library wrote."""

import ezc3d
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import scmdyn as sd

TIME = np.arange(200) / 100
NOISE = 5e-5
RIM = 0.025 * np.exp(1j * np.array([0.0, 1.7, 3.9]))  # uneven, so that their mean is off centre
CENTRES = np.stack([0.3 * TIME + 0.1j * TIME**2, 0.6 - 0.25 * TIME + 0.18j], axis=1)
ANGLES = np.stack([9 * TIME, 1 - 4 * TIME], axis=1)
GROUPS = {"a": [0, 1, 2], "b": [3, 4, 5]}


def in_plane(points):
    return np.stack([points.real, points.imag], axis=-1)


def pucks(seed=0):
    markers = CENTRES[..., None] + np.exp(1j * ANGLES[..., None]) * RIM
    noise = np.random.default_rng(seed).normal(0, NOISE, (len(TIME), 6, 2))
    return in_plane(markers.reshape(len(TIME), 6)) + noise


def bodies(markers, *groups, **options):
    return sd.from_markers(sd.trajectory(markers, TIME), *groups, **options)


@pytest.mark.parametrize(
    ("centre", "arm"), [("circle", 0), ("mean", RIM.mean()), ("first", RIM[0])]
)
def test_each_centre_stays_the_same_point_while_a_marker_is_hidden(centre, arm):
    markers = pucks()
    markers[20:60, 0] = markers[90:130, 4] = np.nan
    run = bodies(markers, GROUPS, centre=centre)
    assert run.body.values.tolist() == ["a", "b"]
    expected = in_plane(CENTRES + np.exp(1j * ANGLES) * arm)
    np.testing.assert_allclose(run.position, expected, atol=6 * NOISE)
    np.testing.assert_allclose(run.angle - run.angle[0], ANGLES - ANGLES[0], atol=0.015)


def test_one_marker_fixes_no_pose_and_the_turns_in_the_gap_are_counted():
    markers = pucks()
    markers[50:110, :2] = np.nan  # the puck turns by 5.4 radians
    run = bodies(markers, GROUPS, centre="circle").sel(body="a")
    assert run.position[50:110].isnull().all() and run.angle[50:110].isnull().all()
    np.testing.assert_allclose(run.angle[110:], ANGLES[110:, 0], atol=0.015)


@pytest.mark.parametrize("seed", range(10, 20))
@pytest.mark.parametrize("mixed", [False, True], ids=["steady columns", "shuffled in each frame"])
def test_unlabelled_markers_with_gaps_find_their_bodies(seed, mixed):
    rng, markers = np.random.default_rng(seed), pucks(seed)
    for marker in range(6):
        start = rng.integers(10, 170)
        markers[start : start + 15, marker] = np.nan
    markers = markers[:, rng.permutation(6)]
    if mixed:
        markers = np.array([rng.permutation(frame) for frame in markers])
    run = bodies(markers, centre="circle")
    run = run.sortby(run.position[0, :, 0].reset_coords(drop=True))
    assert np.nanmax(np.abs(run.position - in_plane(CENTRES))) < 10 * NOISE
    assert run.position.notnull().mean() > 0.75


def test_a_marker_that_leaps_to_a_reflection_moves_no_body():
    markers = pucks()
    markers[70:73, 1] += 0.02
    run = bodies(markers, GROUPS, centre="circle")
    assert np.nanmax(np.abs(run.position - in_plane(CENTRES))) < 6 * NOISE


def test_a_tumbling_body_has_its_orientation():
    turns = Rotation.from_rotvec(np.outer(TIME, (2.0, -3.0, 1.0)))
    layout = np.array([(1, 0, 0), (0, 2, 0), (0, 0, 3), (-1, -2, -3)]) / 50
    centre = np.outer(TIME, (0.5, 0.2, -0.1))
    markers = centre[:, None] + np.stack([turns.apply(point) for point in layout], axis=1)
    markers[30:50, 2] = np.nan
    run = bodies(markers).isel(body=0)
    np.testing.assert_allclose(run.position, centre, atol=1e-9)
    found = Rotation.from_quat(np.roll(run.orientation.values, -1, axis=-1))
    assert (found * turns.inv()).magnitude().max() < 1e-6


@pytest.mark.parametrize(
    ("groups", "centre", "message"),
    [
        ({"a": [0, 1, 7]}, "mean", "7"),
        ({"a": [0, 0]}, "mean", "different markers"),
        ({"a": [0, 1, 3]}, "mean", "do not keep their distances"),
        ({"a": [0, 1]}, "circle", "three markers"),
        ([[0, 1]], "mean", "markers by body"),
        (GROUPS, "middle", "circle"),
    ],
)
def test_bad_arguments_are_named(groups, centre, message):
    with pytest.raises(sd.InputError, match=message):
        bodies(pucks(), groups, centre=centre)


def test_real_pucks_touch_at_the_sum_of_their_radii(data_folder):
    file = data_folder / "real" / "more-pucks" / "whole" / "Measurement38.tsv"
    position = sd.from_markers(sd.read_tracks(file, axes=("x", "y")), centre="circle").position
    assert position.sizes["body"] == 2
    nearest = np.linalg.norm(position[:, 0] - position[:, 1], axis=-1).min()
    assert nearest == pytest.approx(0.05, abs=0.002)


@pytest.fixture
def capture(tmp_path):
    """A C3D file in millimetres, with a gap and a force plate, and its markers in metres."""
    markers = np.pad(pucks(), [(0, 0), (0, 0), (0, 1)], constant_values=0.01)
    markers[5:9, 2] = np.nan
    file = ezc3d.c3d()
    point, analog = file["parameters"]["POINT"], file["parameters"]["ANALOG"]
    point["RATE"]["value"], point["UNITS"]["value"] = [100], ["mm"]
    point["LABELS"]["value"] = ("a1", "a2", "a3", "b1", "b2", "b3")
    analog["RATE"]["value"], analog["LABELS"]["value"] = [200], ("Fz",)
    file["data"]["points"] = np.concatenate([1000 * markers.T, np.ones((1, 6, len(TIME)))])
    file["data"]["analogs"] = np.ones((1, 1, 2 * len(TIME)))
    file.write(str(tmp_path / "capture.c3d"))
    return tmp_path / "capture.c3d", markers


def test_a_c3d_file_is_read_in_metres_with_its_gaps(capture):
    path, markers = capture
    run = sd.read_tracks(path)
    assert run.body.values.tolist() == ["a1", "a2", "a3", "b1", "b2", "b3"]
    assert run.attrs["layout"] == "C3D"
    np.testing.assert_allclose(run.time, TIME)
    np.testing.assert_allclose(run.position, markers, atol=1e-6)


@pytest.mark.parametrize("kept", [0, 100, 700, 10_000])
def test_a_c3d_file_that_is_cut_short_is_refused(capture, kept):
    path, _ = capture
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(sd.InputError, match="Export it again"):
        sd.read_tracks(path)

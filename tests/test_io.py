"""Observations from arrays and from tidy tables."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import scmdyn as sd

CLEAN = "time,body,x,y\n0.0,0,1.5,2\n0.0,1,3,4\n0.5,0,5,6\n0.5,1,,\n1.0,1,7,8.25\n"
GAP = [np.nan, np.nan]
EXPECTED = sd.trajectory([[[1.5, 2], [3, 4]], [[5, 6], GAP], [GAP, [7, 8.25]]], [0, 0.5, 1])


def read(folder, text, **options):
    (folder / "run.csv").write_bytes(text.encode())
    return sd.read_tracks(folder / "run.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").upper(),
        "Run 4\n\n" + CLEAN.replace("time,body,x,y", "Time (s), Body, x [m], y [m]") + ",,,\n\n",
        "\n".join([CLEAN.split()[0], *CLEAN.split()[:0:-1]]),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    xr.testing.assert_equal(read(tmp_path, text), EXPECTED)


@given(st.integers(0, 10_000), st.integers(1, 3), st.sampled_from([[0, 5], ["a", "b c"]]))
def test_a_table_round_trips(tmp_path, seed, axes, bodies):
    rng = np.random.default_rng(seed)
    angle = rng.normal(size=(5, 2)) if axes == 2 else None
    time = rng.random(5).cumsum()
    run = sd.trajectory(rng.normal(size=(5, 2, axes)), time, angle=angle, bodies=bodies)
    columns = [run.position.to_dataset("axis"), run.drop_dims("axis")]
    table = pd.concat([each.to_dataframe(["time", "body"]) for each in columns], axis=1)
    xr.testing.assert_allclose(
        read(tmp_path, table.sample(frac=1, random_state=seed).to_csv()), run
    )


def test_frames_scale_axes_and_bodies(tmp_path):
    text = "frame,body,x,y\n0,A,1,2\n0,B,3,4\n1,A,5,6\n1,B,7,8\n"
    run = read(tmp_path, text, fps=50, scale=0.1, axes=["y"], bodies={"B": "cue"})
    xr.testing.assert_allclose(run, sd.trajectory([[[0.4]], [[0.8]]], [0, 0.02], bodies=["cue"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("time", "frame"), "fps="),
        (CLEAN.replace("x,y", "u,v"), "'x'"),
        (CLEAN.replace("5,6", "5,six"), "Row 4.*'six'.*'y'"),
        (CLEAN.replace("1.0,1", "0.5,1"), "Row 6.*repeats"),
        ("time,body,x\n", "no rows"),
        ("", "header"),
    ],
)
def test_a_bad_table(tmp_path, text, message):
    with pytest.raises(sd.InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((3, 2), {}, r"\(time, body, axis\)"),
        ((2, 3, 2), {}, "3 frames"),
        ((3, 2, 2), {"bodies": ["a", "a"]}, "2 different labels"),
        ((3, 2, 2), {"velocity": np.zeros((3, 2))}, "velocity"),
        ((3, 2, 2), {"bodies": "ab"}, "list of labels"),
        ((3, 2, 2), {"bodies": [False, True]}, "true or false"),
        ((3, 2, 2), {"present": np.full((3, 2), 0.3)}, "true or false"),
        ((3, 2, 2), {"angle": np.ones((3, 2), bool)}, "numbers"),
        ((3, 2, 1), {"angle": np.zeros((3, 2))}, "two axes"),
    ],
)
def test_bad_arrays(shape, options, message):
    with pytest.raises(sd.InputError, match=message):
        sd.trajectory(np.zeros(shape), [0, 1, 2], **options)


def test_labelled_arrays_are_read_by_label():
    rng = np.random.default_rng(0)
    position, velocity = rng.normal(size=(2, 2, 2, 2))
    angle = rng.normal(size=(2, 2))
    run = sd.trajectory(position, [0, 1], velocity=velocity, angle=angle, bodies=["a", "b"])
    back = slice(None, None, -1)
    mixed = run.isel(time=back, body=back, axis=back).transpose("axis", "body", "time")
    given = {"velocity": mixed.velocity, "angle": mixed.angle.T.to_pandas()}
    xr.testing.assert_equal(sd.trajectory(run.position, run.time, **given), run)
    xr.testing.assert_equal(sd.trajectory(mixed.position, run.time, bodies=run.body, **given), run)
    renamed = sd.trajectory(run.position, run.time, bodies=[5, 6], **given)
    xr.testing.assert_equal(renamed, run.assign_coords(body=[5, 6]))
    last = xr.DataArray(
        [[[0, 0, 0, 1]]], {"quaternion": list("xyzw")}, ("time", "body", "quaternion")
    )
    assert sd.trajectory(np.zeros((1, 1, 3)), [0], orientation=last).orientation[0, 0, 0] == 1


def test_tensors_that_have_gradients():
    position = torch.ones(2, 1, 2, requires_grad=True)
    for given_as in (position, list(position)):
        run = sd.trajectory(given_as, [0, 1], bodies=torch.tensor([4]))
        xr.testing.assert_equal(run, sd.trajectory(np.ones((2, 1, 2)), [0, 1], bodies=[4]))

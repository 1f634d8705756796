"""The exports of tracking programs, against the scene that they were written from."""

import json

import numpy as np
import pandas as pd
import pytest

import scmdyn as sd

PIXELS = {"fps": 30, "scale": 0.001, "origin": (400, 300)}
PLANE = {"axes": ("x", "y")}
COLOURS, MASSES = ["red", "blue"], ["mass A", "mass B"]
EXPORTS = [
    ("tracker_single_A.txt tracker_single_B.txt", {}, ["mass_A", "mass_B"]),
    ("tracker_multi.csv", {}, MASSES),
    ("tracker_multi_semicolon.txt", {}, ["masse A", "masse B"]),
    ("tracker_multi_gaps.txt", {}, MASSES),
    ("pasco_capstone.csv", {"fps": 30}, [1, 2]),
    ("vernier_logger_pro.csv", {}, [1, 2]),
    ("vernier_video_analysis.csv", {}, [1, 2]),
    ("deeplabcut.csv", PIXELS, COLOURS),
    ("deeplabcut.csv", PIXELS | {"axes": ("x", "-y")}, COLOURS),
    ("optitrack_motive.csv", {"axes": ("X", "-Z")}, COLOURS),
    ("vicon.csv", PLANE, COLOURS),
    ("qualisys.tsv", PLANE, COLOURS),
    ("qualisys_no_time.tsv", PLANE | {"scale": 0.001}, COLOURS),
    ("trackpy.csv", PIXELS, [0, 1]),
    ("trackmate_spots.csv", PIXELS, [0, 1]),
    ("imagej_manual_tracking.csv", PIXELS, [1, 2]),
    ("imagej_manual_tracking.csv", PIXELS | {"encoding": "latin-1"}, [1, 2]),
    ("spreadsheet.xlsx", {}, MASSES),
]


@pytest.mark.parametrize(("files", "options", "bodies"), EXPORTS, ids=[e[0] for e in EXPORTS])
def test_an_export(data_folder, files, options, bodies):
    folder = data_folder / "exports"
    expected = pd.read_csv(folder / "expected.csv").to_numpy().reshape(30, 2, 4).copy()
    if "gaps" in files:
        expected[5:8, 0, 2:] = expected[[0, 1, 20, 21, 22, 23], 1, 2:] = np.nan
    run = sd.read_tracks([folder / name for name in files.split()], **options)
    assert run.body.values.tolist() == bodies
    np.testing.assert_allclose(run.time, expected[:, 0, 0], rtol=0, atol=1e-5)
    tolerance = 5.0001e-4 if "imagej" in files else 1e-6
    np.testing.assert_allclose(run.position, expected[..., 2:], rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", ["collide-pucks", "collide-airtrack"])
def test_original_qualisys_files_hold_their_tidy_windows(data_folder, name):
    folder = data_folder / "real" / name
    for row in pd.read_csv(folder / "runs.csv").itertuples():
        raw = sd.read_tracks(folder / "raw" / f"{row.run}.tsv", axes="xy")
        tidy = pd.read_csv(folder / "tidy" / f"{row.run}.csv")
        centres = sorted(b for b in raw.body.values if b in "ab" or b[-1] == "g")
        window = raw.sel(body=centres).isel(time=row.first_raw_row + np.arange(row.frames))
        np.testing.assert_allclose(window.time - window.time[0], tidy.time[::2], atol=1e-9)
        # The tidy files have an origin and a direction of their own, so compare distances.
        places = tidy.filter(["x", "y"]).to_numpy().reshape(row.frames, 2, -1)
        apart = np.linalg.norm(window.position.diff("body")[:, 0], axis=1)
        expected = np.linalg.norm(places[:, 1] - places[:, 0], axis=1)
        np.testing.assert_allclose(apart, expected, atol=2e-6 if "y" in tidy else 1e-3)


def test_further_layouts(data_folder):
    folder = data_folder / "exports" / "more"
    for case in json.loads((folder / "files.json").read_text()):
        path, options, expected = folder / case["file"], case["options"], case["expect"]
        if "error_mentions" in expected:
            with pytest.raises(sd.InputError, match=expected["error_mentions"]):
                sd.read_tracks(path, **options)
            continue
        run = sd.read_tracks(path, **options)
        found = {
            "frames": run.sizes["time"],
            "bodies": run.sizes["body"],
            "axes": run.sizes["axis"],
            "first_time": run.time.values[0],
            "last_time": run.time.values[-1],
            "last_position_of_first_body": run.position.values[-1, 0].tolist(),
            "missing": run.position.isnull().any("axis").sum().item(),
        }
        assert found == {key: pytest.approx(expected[key]) for key in expected}, path.name


@pytest.mark.parametrize("name", ["Measurement76.tsv", "Measurement102.tsv"])
def test_an_export_with_fewer_rows_than_it_states(data_folder, name):
    path = data_folder / "real" / "more-pucks" / "whole" / name
    with pytest.warns(sd.InferenceWarning, match=r"states \d+ frames and has \d+"):
        run = sd.read_tracks(path)
    millimetres = np.loadtxt(path, skiprows=12)
    np.testing.assert_allclose(run.time, np.arange(len(millimetres)) / 500)
    np.testing.assert_allclose(run.position.fillna(0).values.ravel(), millimetres.ravel() / 1000)

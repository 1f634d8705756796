"""Small samples of each layout that `read_tracks` knows, and what it refuses."""

import re
import tracemalloc
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import scmdyn as sd
from scmdyn.io.tables import limits, sources

GAP = [np.nan, np.nan]
POSITION = np.array([[[0.1, -0.2], [0.3, -0.4]], [[0.15, -0.25], GAP], [[0.2, -0.3], [0.5, -0.6]]])
TIME, NAMES = [0, 0.5, 1], ["cue", "8 ball"]
PIXELS, PLANE = {"fps": 2, "scale": 0.01}, {"axes": "xy"}
WIDE = "0,0.1,-0.2,0.3,-0.4\n0.5,0.15,-0.25,,\n1,0.2,-0.3,0.5,-0.6"
CUE, BALL = "0,0.1,-0.2\n0.5,0.15,-0.25\n1,0.2,-0.3", "0,0.3,-0.4\n1,0.5,-0.6"
BOXES = (
    "1,1,8,17,4,6,1,-1,-1,-1\n1,2,29,39,2,2,1,-1,-1,-1\n2,1,13,22,4,6,1,-1,-1,-1\n"
    "2,-1,9,9,9,9,1,-1,-1,-1\n3,1,17,26,6,8,1,-1,-1,-1\n3,2,49,59,2,2,1,-1,-1,-1"
)
POSES = "0,10,20,0.9,30,40,0.9\n1,15,25,0.9,77,77,0.1\n2,20,30,0.9,50,60,0.9"
QUALISYS = "NO_OF_FRAMES,3\nFREQUENCY,2\nMARKER_NAMES,cue,8 ball\n"
MARKERS = "cue X,cue Y,cue Z,8 ball X,8 ball Y,8 ball Z,\n"
MILLIMETRES = ["100,-200,9,300,-400,9", "150,-250,9,0.000,0.000,0.000", "200,-300,9,500,-600,9"]
SAMPLES = {
    "tracker": ("#multi:\n,cue,,8 ball,,\nt,x,y,x,y,\n" + WIDE, {}, NAMES),
    "numbered": ("time,x1,y1,x2,y2\n" + WIDE, {}, [1, 2]),
    "prefixed": ("time,cue_x,cue_y,8 ball_x,8 ball_y,cue_velocity_x\n" + WIDE, {}, NAMES),
    "suffixed": ("time,x_cue,y_cue,x_8 ball,y_8 ball,x_cue_err\n" + WIDE, {}, NAMES),
    "lettered": ("time_s,x_h,y_h,x_a,y_a\n" + WIDE, {}, ["h", "a"]),
    "pasco": (
        "Time (s) Run #1,x-Position Object #1 (m) Run #1,y-Position Object #1 (m) Run #1,"
        "x-Position Object #2 (m) Run #1,y-Position Object #2 (m) Run #1\n" + WIDE,
        {},
        [1, 2],
    ),
    "vernier": (
        "Set 1:Time(ms),Set 1:X(cm),Set 1:Y(cm),Set 1:X Velocity(cm/s),Set 1:X 2(m),Set 1:Y 2(m)\n"
        "2500,10,-20,7,0.3,-0.4\n3000,15,-25,7,,\n3500,20,-30,7,0.5,-0.6",
        {},
        [1, 2],
    ),
    "deeplabcut": (
        "scorer,n,n,n,n,n,n\nbodyparts,cue,cue,cue,8 ball,8 ball,8 ball\n"
        "coords,x,y,likelihood,x,y,likelihood\n" + POSES,
        PIXELS | {"confidence": 0.6},
        NAMES,
    ),
    "deeplabcut-individuals": (
        "scorer,n,n,n,n,n,n\nindividuals,cue,cue,cue,8 ball,8 ball,8 ball\nbodyparts,c,c,c,c,c,c\n"
        "coords,x,y,likelihood,x,y,likelihood\n" + POSES,
        PIXELS | {"confidence": 0.6},
        NAMES,
    ),
    "optitrack": (
        "Format Version,1.23,Length Units,Centimeters\n\n"
        ",Type,Rigid Body,Rigid Body,Rigid Body,Marker,Marker,Rigid Body Marker\n"
        ",Name,cue,cue,cue,8 ball,8 ball,8 ball\n"
        ",,Rotation,Position,Position,Position,Position,Position\n"
        "Frame,Time (Seconds),X,X,Z,X,Z,X\n"
        "4,2.0,0,10,20,30,40,1\n5,2.5,0,15,25,,,1\n6,3.0,0,20,30,50,60,1",
        {"axes": ("x", "-z")},
        NAMES,
    ),
    "vicon": (
        "Trajectories\n2\n,,Table:cue,,,Table:8 ball,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n"
        ",,mm,mm,mm,mm,mm,mm\n1,0,100,-200,9,300,-400,9\n2,0,150,-250,9,,,\n3,0,200,-300,9,500,-600,9",
        PLANE,
        NAMES,
    ),
    "qualisys": (
        f"{QUALISYS}Frame,Time,{MARKERS}"
        + "\n".join(f"{21 + i},{10 + i / 2},{row}" for i, row in enumerate(MILLIMETRES)),
        PLANE,
        NAMES,
    ),
    "qualisys-counted": (QUALISYS + MARKERS + "\n".join(MILLIMETRES), PLANE, NAMES),
    "trackpy": (
        ",y,x,mass,ecc,frame,particle\n"
        "0,40,30,9,0,0,1\n1,20,10,9,0,0,0\n2,25,15,9,0,1,0\n3,60,50,9,0,2,1\n4,30,20,9,0,2,0",
        PIXELS,
        [0, 1],
    ),
    "trackmate": (
        "ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_Z,POSITION_T,FRAME\n"
        "Spot ID,Track ID,X,Y,Z,T,Frame\nSpot ID,Track ID,X,Y,Z,T,Frame\n,,(cm),(cm),(cm),(sec),\n"
        "7,1,50,60,0,1,2\n8,0,10,20,0,0,0\n9,,1,1,0,0,0\n10,0,15,25,0,0.5,1\n"
        "11,1,30,40,0,0,0\n12,0,20,30,0,1,2",
        {},
        [0, 1],
    ),
    "imagej": (
        " ,Track n°,Slice n°,X,Y,Distance\n"
        "1,1,1,10,20,-1\n2,1,2,15,25,7\n3,1,3,20,30,7\n4,2,1,30,40,-1\n5,2,3,50,60,9",
        PIXELS,
        [1, 2],
    ),
    "qualisys-unnamed": (QUALISYS + "\n".join(MILLIMETRES), PLANE, NAMES),
    "qualisys-unnamed-timed": (
        QUALISYS + "\n".join(f"{21 + i},{10 + i / 2},{row}" for i, row in enumerate(MILLIMETRES)),
        PLANE,
        NAMES,
    ),
    "qualisys-bodies": (
        "NO_OF_FRAMES,3\nFREQUENCY,2\ncue X,Y,Z,8 ball X,Y,Z\n" + "\n".join(MILLIMETRES),
        PLANE,
        NAMES,
    ),
    "vicon-sections": (
        "Devices\n400\n,,Plate - CoP\nFrame,Sub Frame,Cx,Cy\n,,mm,mm\n"
        + "".join(f"1,{i},5,5\n" for i in range(400))
        + "\nModel Outputs\n7\n,,Table:CentreOfMass\nFrame,Sub Frame,X,Y,Z\n,,mm,mm,mm\n1,0,4,4,4\n"
        + "\nObjects\n2\n,,Global Angle cue:cue,,,,,,Global Angle 8 ball:8 ball\n"
        + "Frame,Sub Frame,RX,RY,RZ,TX,TY,TZ,RX,RY,RZ,TX,TY,TZ\n,"
        + ",rad,rad,rad,mm,mm,mm" * 2
        + "\n1,0,0,0,1,100,-200,9,0,0,1,300,-400,9\n2,0,0,0,1,150,-250,9"
        + "\n3,0,0,0,1,200,-300,9,0,0,1,500,-600,9\n"
        + "\nJoints\n2\n,,Table:hinge\nFrame,Sub Frame,RX\n,,deg\n1,0,3\n2,0,4",
        PLANE,
        NAMES,
    ),
    "trc": (
        "PathFileType,4,(X/Y/Z),a.trc\nDataRate,CameraRate,NumFrames,NumMarkers,Units\n"
        "2,2,3,2,cm\nFrame#,Time,cue,,,8 ball,,\n,,X1,Y1,Z1,X2,Y2,Z2\n\n"
        "1,3,10,-20,1,30,-40,1\n2,3.5,15,-25,1,,,\n3,4,20,-30,1,50,-60,1",
        PLANE,
        NAMES,
    ),
    "deeplabcut-unseen": (
        "scorer,n,n,n,n,n,n\nbodyparts,cue,cue,cue,8 ball,8 ball,8 ball\n"
        "coords,x,y,likelihood,x,y,likelihood\n" + POSES.replace("77,77,0.1", "-1,-1,0.1"),
        PIXELS,
        NAMES,
    ),
    "deeplabcut-unlikely": (
        "scorer,n,n,n,n,n,n\nbodyparts,cue,cue,cue,8 ball,8 ball,8 ball\n"
        "coords,x,y,likelihood,x,y,likelihood\n" + POSES.replace("0.1", "0"),
        PIXELS,
        NAMES,
    ),
    "sleap": (
        "track,frame_idx,instance.score,cue_x,cue_y,cue_score,8 ball_x,8 ball_y,8 ball_score\n"
        + "\n".join(f"1,{row[0]},1{row[1:]}" for row in POSES.split()),
        PIXELS | {"confidence": 0.6},
        ["1/cue", "1/8 ball"],
    ),
    "mot": ("frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n" + BOXES, PIXELS, [1, 2]),
    "kinovea": ("Time,cue/0/X,cue/0/Y,8 ball/0/X,8 ball/0/Y\n" + WIDE, {}, NAMES),
    "kinovea-stacked": (
        "cue\n,0\nTime (ms),X (cm),Y (cm)\n0,10,-20\n500,15,-25\n1000,20,-30\n\n"
        "8 ball\n,0\nTime (ms),X (cm),Y (cm)\n0,30,-40\n1000,50,-60",
        {},
        NAMES,
    ),
    "titled blocks": (f"#T,X,Y\n\n# cue\n{CUE}\n\n# 8 ball\n{BALL}", {}, NAMES),
    "stacked": (f"t,cue x,cue y\n{CUE}\nt,8 ball x,8 ball y\n{BALL}", {}, NAMES),
    "side by side": (
        "cue,,,,8 ball,,\nt,x,y,,t,x,y\n0,0.1,-0.2,,0,0.3,-0.4\n"
        "0.5,0.15,-0.25,,1,0.5,-0.6\n1,0.2,-0.3",
        {},
        NAMES,
    ),
    "header again": (
        "t,x1,y1,x2,y2\n" + WIDE.replace("\n1,", "\n# a bump, here\nt,x1,y1,x2,y2\n1,"),
        {},
        [1, 2],
    ),
    "merged cells": ("time,cue,,8 ball,\n,x,y,x,y\n" + WIDE, {}, NAMES),
    "no clock": ("x1,y1,x2,y2\n" + re.sub(r"(?m)^.*?,", "", WIDE), {"fps": 2}, [1, 2]),
    "no header": (WIDE, {"columns": {"time": 0, "x": [1, 3], "y": [2, 4]}}, [0, 1]),
}
SAVED = {
    "as it is": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "european": lambda text: text.replace(",", ";").replace(".", ",").replace("-0", "−0"),
    "padded": lambda text: "\n".join(row + "," * (20 - row.count(",")) for row in text.split("\n")),
    "fenced": lambda text: f"```\n{text}\n```",
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "empty rows": lambda text: text.replace("\n", "\n\n") + "\n,,,\n",
    "title": lambda text: "Pool, trial 3\n\n" + text,
    "capitals": lambda text: re.sub(r"CUE|8 BALL|_[AH]\b", lambda n: n[0].lower(), text.upper()),
}


def read(folder, text, saved_as="utf-8", **options):
    (folder / "run.csv").write_bytes(text.encode(saved_as))
    return sd.read_tracks(folder / "run.csv", **options)


def check(run, bodies, time=TIME):
    xr.testing.assert_allclose(run, sd.trajectory(POSITION, time, bodies=bodies))


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, text in sheets.items():
        sheet = book.create_sheet(title)
        for line in text.split("\n"):
            sheet.append([float(c) if c[:2] == "0." else c or None for c in line.split(",")])
    book.save(path)
    return path


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("saved", SAVED)
def test_a_layout_as_people_save_it(tmp_path, name, saved):
    text, options, bodies = SAMPLES[name]
    check(read(tmp_path, SAVED[saved](text), **options), bodies)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_gives_the_encoding(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(sources, "_PIECE_BYTES", 7)  # which parts letters, and line ends
    text, options, bodies = SAMPLES["vicon-sections"]
    check(read(tmp_path, SAVED["windows"](text), encoding, **options), bodies)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_layout_pasted_into_a_workbook(tmp_path, name):
    text, options, bodies = SAMPLES[name]
    check(sd.read_tracks(workbook(tmp_path / "a.xlsx", Notes="Hi", Data=text), **options), bodies)


def test_mot_boxes_need_no_header(tmp_path):
    check(read(tmp_path, BOXES, **PIXELS), [1, 2])


def test_notes_beside_a_table_on_a_sheet(tmp_path):
    text = SAMPLES["numbered"][0] + ",,,measured twice,0.5"
    check(sd.read_tracks(workbook(tmp_path / "a.xlsx", Data=text)), [1, 2])


def test_sheets(tmp_path):
    path = workbook(tmp_path / "a.xlsx", A="t,x\n0,1", B=SAMPLES["tracker"][0])
    check(sd.read_tracks(path, sheet="B"), NAMES)
    for options, message in (({}, "sheet="), ({"sheet": "C"}, "no sheet 'C'")):
        with pytest.raises(sd.InputError, match=message):
            sd.read_tracks(path, **options)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(sd.InputError, match="not a workbook"):
        sd.read_tracks(path)


def test_dataframes(tmp_path):
    (tmp_path / "a.csv").write_text(SAMPLES["trackpy"][0])
    spots = pd.read_csv(tmp_path / "a.csv", index_col=0)
    for form in (
        spots,
        spots.convert_dtypes(),
        spots.set_index("frame", drop=False),
        spots.set_index(["frame", "particle"]),
    ):
        check(sd.read_tracks(form, **PIXELS), [0, 1])
    (tmp_path / "a.csv").write_text(SAMPLES["deeplabcut"][0])
    poses = pd.read_csv(tmp_path / "a.csv", header=[0, 1, 2], index_col=0)
    before = poses.copy()
    check(sd.read_tracks(poses, confidence=0.5, **PIXELS), NAMES)
    pd.testing.assert_frame_equal(poses, before)


def test_movement_datasets():
    position = 100 * POSITION.transpose(0, 2, 1)[:, :, None]
    poses = xr.Dataset(
        {"position": (("time", "space", "keypoints", "individuals"), position)},
        {"time": [0, 1, 2], "space": ["x", "y"], "keypoints": ["top"], "individuals": NAMES},
        {"time_unit": "frames"},
    )
    check(sd.read_tracks(poses, **PIXELS), NAMES)
    check(sd.read_tracks(poses.isel(keypoints=0), **PIXELS), NAMES)
    with pytest.raises(sd.InputError, match="fps="):
        sd.read_tracks(poses)
    boxes = poses.isel(keypoints=0, drop=True).assign_coords(time=[2.0, 2.5, 3.0])
    boxes.attrs["time_unit"], boxes.position.attrs["space_unit"] = "seconds", "cm"
    check(sd.read_tracks(boxes), NAMES, [2, 2.5, 3])
    both = xr.concat([poses, poses.assign_coords(keypoints=["rim"]) + 1], "keypoints")
    check(sd.read_tracks(both, bodies={f"{n}/top": n for n in NAMES}, **PIXELS), NAMES)


def test_files_with_one_body_each(tmp_path):
    a, b = tmp_path / "cue.txt", tmp_path / "b.txt"
    a.write_text("# t x y\n0 0.1 -0.2\n0.5 0.15 -0.25\n1 0.2 -0.3\n")
    b.write_text("8 ball\nt\tx (cm)\ty (cm)\n1\t50\t-60\n0\t30\t-40\n")
    check(sd.read_tracks([a, b]), NAMES)
    check(sd.read_tracks({4: a, 2: str(b)}), [4, 2])
    with pytest.raises(sd.InputError, match="'8 ball' is there twice"):
        sd.read_tracks([b, b])


def test_a_programs_own_clock(tmp_path):
    check(read(tmp_path, SAMPLES["vernier"][0], from_zero=False), [1, 2], [2.5, 3, 3.5])
    assert read(tmp_path, "time,body,x\n4,a,1\n5,a,2").time.values.tolist() == [4, 5]


def test_angles_follow_their_unit_and_a_mirror(tmp_path):
    text = "time,body,x,y,angle (deg)\n0,a,5,7,90"
    assert read(tmp_path, text).angle.item() == pytest.approx(np.pi / 2)
    run = read(tmp_path, text, axes=("x", "-y"), origin=(1, 10), scale=2)
    assert run.position.values.tolist() == [[[8, 6]]]
    assert run.angle.item() == pytest.approx(-np.pi / 2)


@pytest.mark.parametrize(
    ("text", "message", "cure", "x"),
    [
        ("frame,x\n0,1\n1,2", "fps=", {"fps": 5}, [1, 2]),
        (
            "t,x (m),X (px)\n0,1,8\n1,2,9",
            "two columns.*columns=",
            {"columns": {"x": "X (px)"}},
            [8, 9],
        ),
        (
            "Zeit,Ort\n0,1\n1,2",
            "Zeit . Ort.*columns=",
            {"columns": {"time": "Zeit", "x": "Ort"}},
            [1, 2],
        ),
        ("t,x\n0,1\n0,3\n1,2", "Row 3.*row 2.*repeats=", {"repeats": "last"}, [3, 2]),
        ("t,who,x\n0,a,1\n0,b,2", 'columns={"body"', {"columns": {"body": "who"}}, [1, 2]),
        ("t\tx\n0\t987\n1\t1,234", "thousands.*decimal=", {"decimal": ","}, [987, 1.234]),
        ("A:Time,A:X,B:Time,B:X\n0,1,0,5\n1,2,,", "run='A'", {"run": "B"}, [5]),
        ("t,x (mm),y (px)\n0,1000,2", "units.*mm.*px", {"axes": "x"}, [1]),
        ("t,x,y\n0,1,\n1,2,", "axis 2.*axes=", {"axes": "x"}, [1, 2]),
    ],
)
def test_an_error_names_the_argument_that_settles_it(tmp_path, text, message, cure, x):
    with pytest.raises(sd.InputError, match=message):
        read(tmp_path, text)
    np.testing.assert_allclose(read(tmp_path, text, **cure).position.values.ravel(), x)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("t,x\n0,5,1,5", {}, "Row 2.*more cells"),
        ("t,x\n0,1\n1,2" + ",3" * 30, {}, "Row 3.*more cells"),
        ("t,x\n0" + ",3" * 30, {}, "Row 2.*more cells"),
        ("t x y\n0 1 2\n1 3", {}, "Row 3.*fewer cells"),
        ("t;x\n0,5;1.234\n1,5;2,5", {}, "Row 2.*'1.234'.*decimal"),
        ("t,x\n0,True", {}, "Row 2.*'True'"),
        ('t,x\n0,"1\n1,2', {}, "unclosed quote"),
        ("t,x\n,1", {}, "Row 2.*no time"),
        ("t,body,x\n0,,1", {}, "Row 2.*no body"),
        ("t,x\n0,1\n1,2", {"fps": 30}, "not those of fps=30"),
        ("t,x\n0,1", {"fps": "30"}, "fps must be"),
        ("t,x\n0,1", {"axes": "xx"}, "different axes"),
        ("t,x\n0,1", {"origin": (1, 2)}, "origin needs 1"),
        ("t,x\n0,1", {"confidence": 0.5}, "no column 'confidence'"),
        ("t,x\n0,1", {"encoding": "morse"}, "encoding="),
        (SAMPLES["tracker"][0], {"bodies": ["Cue"]}, "no body 'Cue'.*'8 ball'"),
        (SAMPLES["trackpy"][0], {"bodies": [7], "fps": 1}, "no body 7.*0, 1"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, text, options, message):
    with pytest.raises(sd.InputError, match=message):
        read(tmp_path, text, **options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("t,body,x\n0,é,1e-6", "cp1252"),
        ("t,body,x (µm)\n0,é,1", "latin-1"),
        ("t,x (µm)\n0,1", "latin-1"),
        ("t,x\n0,1e-6", "utf-16-le"),
    ],
)
def test_an_encoding_is_asked_for_where_it_matters(tmp_path, text, encoding):
    with pytest.raises(sd.InputError, match="encoding="):
        read(tmp_path, text, encoding)
    assert read(tmp_path, text, encoding, encoding=encoding).position.item() == pytest.approx(1e-6)


def test_odd_names_stay_text(tmp_path):
    names = ["$x_1$", "007", "<b>", "=A1", "NA", "True"]
    text = "time,body,x\n" + "\n".join(f"0,{name},1" for name in names)
    assert read(tmp_path, text).body.values.tolist() == names


@given(st.integers(0, 10_000), st.sampled_from([",.", ";,", "\t,", "\t.", "|."]), st.booleans())
def test_any_order_and_any_chunks_give_the_same_run(tmp_path, monkeypatch, seed, marks, tidy):
    monkeypatch.setattr(sources, "_PIECE_BYTES", 200)
    rng = np.random.default_rng(seed)
    position = np.where(rng.random((20, 3, 1)) < 0.2, np.nan, rng.normal(size=(20, 3, 2)))
    position[:, 0] = 1.5
    run = sd.trajectory(position, rng.random(20).cumsum(), bodies=["a", "b", "c"])
    table = run.position.to_series().unstack("axis" if tidy else ["body", "axis"])
    table.columns = table.columns if tidy else table.columns.map("_".join)
    text = table.sample(frac=1, random_state=seed).to_csv(sep=marks[0], decimal=marks[1])
    xr.testing.assert_allclose(read(tmp_path, text), run)


def test_limits_come_before_the_memory(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MOST_BYTES + 1)
    (tmp_path / "sparse.csv").write_text(
        "time,body,x,y\n" + "".join(f"{i},{i},1,1\n" for i in range(9000))
    )
    (tmp_path / "long.csv").write_text(
        "time," + ",".join(f"x{i}" for i in range(1000)) + "\n" + "0,1\n" * 200_000
    )
    tracemalloc.start()
    for name, message in (("huge", "bytes"), ("sparse", "9,000 bodies"), ("long", "values")):
        with pytest.raises(sd.InputError, match=f"{message}.*the limit is"):
            sd.read_tracks(tmp_path / f"{name}.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert sd.read_tracks(tmp_path / "sparse.csv", bodies=[3]).position.shape == (9000, 1, 2)


def test_a_workbook_is_measured_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_WORKBOOK_BYTES", 10**5)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 10**6)
    with pytest.raises(sd.InputError, match="unpacked"):
        sd.read_tracks(tmp_path / "a.xlsx")

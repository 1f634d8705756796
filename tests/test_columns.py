"""Tables that no program's layout covers: names, units, clocks, rotations and arguments."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import scmdyn as sd

UNIX = 1_700_000_000


@pytest.fixture
def read(tmp_path):
    def reading(text, **options):
        (tmp_path / "run.csv").write_text(text, "utf-8")
        return sd.read_tracks(tmp_path / "run.csv", **options)

    return reading


def first_frame(run):
    return dict(zip(run.body.values.tolist(), run.position.values[0].tolist(), strict=True))


@given(
    st.permutations(["{body}", "{axis}", "{unit}", "{filler}"]),
    st.sampled_from(" _./-"),
    st.sampled_from(["mm", "(mm)", "[millimetres]"]),
    st.sampled_from(["", "pos", "Position"]),
    st.sampled_from(["xy", "XY"]),
    st.permutations(range(5)),
)
def test_a_body_an_axis_and_a_unit_in_any_order(read, parts, joint, unit, filler, axes, order):
    form = joint.join(part for part in parts if filler or part != "{filler}")
    names = [
        form.format(body=body, axis=axis, unit=unit, filler=filler)
        for body in ("cue", "red")
        for axis in axes
    ]
    rows = np.array([["time", *names], [0, 1000, 2000, 3000, 4000]])[:, order]
    assert first_frame(read("\n".join(map(",".join, rows)))) == {"cue": [1, 2], "red": [3, 4]}


@pytest.mark.parametrize(
    ("names", "bodies"),
    [
        ("xA,yA,xB,yB", ["A", "B"]),
        ("xa,ya,xb,yb", ["a", "b"]),
        ("Ax,Ay,Bx,By", ["A", "B"]),
        ("a_x,a_y,b_x,b_y", ["a", "b"]),
        ("yellowx,yellowy,boxx,boxy", ["yellow", "box"]),
        ("cueX,cueY,Red_x,red_y", ["cue", "Red"]),
        ("x (cue),y (cue),x (red),y (red)", ["cue", "red"]),
        ("x_{1},y_{1},x_{2},y_{2}", [1, 2]),
        ("x,y,x.1,y.1", [0, 1]),
        ("x_m,y_m,x_n,y_n", ["m", "n"]),
        ("foot_x,foot_y,dot_x,dot_y", ["foot", "dot"]),
        ("cue_x,cue_y,cue_x_dot,cue_y_dot", ["cue"]),
        ("x,y,x,y", [0, 1]),
        ("cue X,Y,red X,Y", ["cue", "red"]),
        ("centre_x,centre_y,rim_x,rim_y", ["centre", "rim"]),
        ("cue_x,cue_y,v_x,v_y", ["cue"]),
        ("cue_x,cue_y,a_x,a_y", ["cue"]),
        ("cue_x,cue_y,cue_vx,cue_vy", ["cue"]),
        ("cue_x,cue_y,v_cue_x,v_cue_y", ["cue"]),
        ("cue_x,cue_y,Vel X,Vel Y", ["cue"]),
        ("cue_x,cue_y,u_x (m/s),u_y (m/s)", ["cue"]),
        ("p1_x,p1_y,v1_x,v1_y", ["p1"]),
        ("px,py,vx,vy", [0]),
        ("posx,posy,velx,vely", [0]),
        ("x,y,pixel_{x},pixel_{y}", [0]),
        ("x,y,x_smoothed,y_smoothed", [0]),
    ],
)
def test_which_columns_are_whose_positions(read, names, bodies):
    run = read(f"t,{names}\n0,1,2,3,4")
    assert first_frame(run) == dict(zip(bodies, [[1, 2], [3, 4]], strict=False))


def test_one_axis_may_be_called_the_position(read):
    run = read("Latest: Time (s),Latest: Position 1 (cm),Latest: Position 2 (cm)\n0,100,200")
    assert first_frame(run) == {1: [1], 2: [2]}


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("t (msecs)", "0 40 80"),
        ("Time [milli-seconds]", "0 40 80"),
        ("elapsed_millis", "0 40 80"),
        ("time in µs", "0 40000 80000"),
        ("timestamp_ns", f"{UNIX}000000000 {UNIX}040000000 {UNIX}080000000"),
        ("%time", f"{UNIX}000000000 {UNIX}040000000 {UNIX}080000000"),
        ("time", f"{UNIX}.01 {UNIX}.05 {UNIX}.09"),
        ("timestamp", "2031-05-06T23:59:59.96Z 2031-05-07T01:00:00+01:00 2031-05-07T00:00:00.04Z"),
        ("time", "23:59:59.96 0:00:00 0:00:00.04"),
        ("time", "6.5.2031_9:15:20 6.5.2031_9:15:20.04 6.5.2031_9:15:20.08"),
        ("time (mm:ss)", "1:59.96 2:00 2:00.04"),
    ],
)
def test_clocks(read, name, cells):
    text = f"{name},x\n" + "".join(
        f"{cell.replace('_', ' ')},{x}\n" for x, cell in enumerate(cells.split())
    )
    run = read(text, from_zero=True)
    assert run.position.values.ravel().tolist() == [0, 1, 2]
    assert run.time.values.tolist() == [0, 0.04, 0.08]
    if "2031" in cells:  # dates count from the first frame unasked
        xr.testing.assert_equal(read(text), run)


@given(st.integers(0, 2 * UNIX), st.integers(-(10**7), 10**7))
def test_nothing_depends_on_where_the_clock_or_the_axes_start(read, start, place):
    text = "t,x\n" + "".join(f"{start + i / 240:.3f},{place + i / 8}\n" for i in range(9))
    run = read(text, fps=240, from_zero=True, origin=[place])
    assert run.time.values.tolist() == (np.arange(9) / 240).tolist()
    assert run.position.values.ravel().tolist() == (np.arange(9) / 8).tolist()
    with pytest.raises(sd.InputError, match=rf"repeats time {start}\.004, from row 3"):
        read(f"{text}{start}.004,0")


def test_naming_the_columns_changes_neither_the_axes_nor_the_clock():
    table = pd.DataFrame({"Zeit": [5.0, 5.5], "Nr": 1, "u": [1, 2], "v": [3, 4]})
    expected = sd.trajectory([[[1, 3]], [[2, 4]]], [5, 5.5], bodies=[1])
    for keys in (["Zeit", "Nr", "u", "v"], range(4)):
        columns = dict(zip(("time", "body", "x", "y"), keys, strict=True))
        xr.testing.assert_equal(sd.read_tracks(table, columns=columns), expected)
    table.columns = [3, 2, 1, 0]
    run = sd.read_tracks(table, columns={"time": 3, "body": 2, "x": 1, "y": 0})
    xr.testing.assert_equal(run, expected)


@pytest.mark.parametrize("bodies", [["cue", "red"], [3, 7]])
def test_tables_that_pandas_has_pivoted(read, bodies):
    expected = sd.trajectory(np.arange(12).reshape(3, 2, 2), [0, 0.5, 1], bodies=bodies)
    long = expected.position.to_series().unstack("axis").reset_index()
    wide = long.pivot(index="time", columns="body").rename_axis(columns=[None, "body"])
    for table in (wide, wide.swaplevel(axis=1), long):
        xr.testing.assert_equal(sd.read_tracks(table), expected)
        xr.testing.assert_equal(read(table.to_csv()), expected)
    dated = long.assign(time=pd.Timestamp("2031-05-06") + pd.to_timedelta(long.time, "s"))
    xr.testing.assert_equal(sd.read_tracks(dated), expected)


def test_spaces_between_columns(read):
    text = "#T X Y\n\n# Track 1\n0 1,5 2\n0,5 NaN NaN\n\n# big red ball\n0 3 4,5\n0,5 5 6\n"
    assert first_frame(read(text)) == {"Track 1": [1.5, 2], "big red ball": [3, 4.5]}
    assert first_frame(read("#Kinovea export\n#T X Y\n\n# cue\n0 1 2")) == {"cue": [1, 2]}
    assert first_frame(read("x against time\nt (s)  x (cm)\n0  100")) == {0: [1]}


def test_cells_that_can_mean_one_thing_only(read):
    run = read("t;x\n0.000;0,5\n0,5;inf\n1;1.234,5\n1,5;0.25\n2,5;-Infinity")
    np.testing.assert_array_equal(run.position.values.ravel(), [0.5, np.nan, 1234.5, 0.25, np.nan])


def test_a_name_typed_in_two_ways_is_one_body_unless_a_frame_has_both(read):
    assert read("t,body,x\n0,Cue,1\n1,cue,2\n2,cue.,3\n3,cue,4").body.values.tolist() == ["cue"]
    assert first_frame(read("t,body,x\n0,a,1\n0,A,2")) == {"A": [2], "a": [1]}


def test_a_row_of_gaps_is_a_frame_and_a_blank_line_is_none(read):
    run = read("x,y\n1,1\n,\n\n2,2\nNaN,NaN\n3,3\n,\n", fps=2)
    assert run.dropna("time").time.values.tolist() == [0, 1, 2]


def test_a_table_of_other_things_is_named(read):
    with pytest.warns(sd.InferenceWarning, match="'Summary', from row 4") as caught:
        assert read("t,x\n0,1\n1,2\nSummary\nmean,sd\n1.5,0.5").sizes["time"] == 2
    assert caught[0].filename == __file__


BOX = {"left": "x1", "top": "y1", "right": "x2", "bottom": "y2"}


@pytest.mark.parametrize(
    ("text", "options", "message", "cure", "x"),
    [
        ("t (ticks),x\n0,1\n5,2", {}, "unit 'ticks'", {"columns": {"frame": 0}, "fps": 5}, [1, 2]),
        ("t,x\nticks,cubits\n0,1", {}, "unit 'ticks'", None, None),
        ("time_ticks,x\n0,1\n5,2", {}, "no column.*time", {"fps": 1}, [1, 2]),
        (f"timestamp,x\n{UNIX}000,1\n{UNIX}040,2", {}, "whole numbers", None, None),
        ("t,x (cubits)\n0,1", {}, "unit 'cubits'.*scale=", {"scale": 0.5}, [0.5]),
        ("t (frames),x\n0,1", {}, "fps=", {"fps": 5}, [1]),
        ("frame,t,x\n1,0,1\n2,1,2", {}, "fps=", {"fps": 5}, [1, 2]),
        ("frame,x\n0,1", {"columns": {"time": "frame"}}, "fps=", {"fps": 5}, [1]),
        ("Bild,x\n0,1\n1,2\n5,3", {"fps": 5}, "uneven", {"columns": {"frame": 0}}, [1, 2, 3]),
        ("Nr,x\n1,1\n1,2\n2,3\n2,4", {"fps": 5}, "uneven", None, None),
        ("id,x\n1,1\n2,2", {"fps": 5}, "column of bodies", None, None),
        ("t,x,time\n0,1,0\n1,2,3", {}, "two columns", {"columns": {"time": "t"}}, [1, 2]),
        ("time,x\n9:15,1", {}, "Row 2.*'9:15'", None, None),
        ("time,x\n0:00:00:03,1", {}, "Row 2.*needs a time", None, None),
        ("time,x\n1/2/2031 9:15:20,1\n2/2/2031 9:15:20,2", {}, "Row 2.*2031-05-06", None, None),
        ("body,t,x\na,1,1\na,2,2\nTotal,3,3", {}, "Row 4.*'Total'", None, None),
        ("t,id,x1,y1,x2,y2\n0,7,1,2,3,8", {}, "'x1'.*corners", {"columns": BOX}, [2, 5]),
        ("t,xmin,ymin,xmax,ymax\n0,1,2,3,8", {}, "'xmin'.*corners", None, None),
        ("t,id,bbox_x0,bbox_y0,bbox_x1,bbox_y1\n0,7,1,2,3,8", {}, "corners", None, None),
        ("t,body,x\n0,,", {}, "no rows", None, None),
        ("t,v_x,v_y\n0,1,2", {}, "no header", {"columns": {"x": 1, "y": 2}}, [1, 2]),
        ("0,1\n1,2", {}, "no header.*number", {"columns": {"time": 0, "x": 1}}, [1, 2]),
        ("t,x\n0,1\nt,x\n0,2", {}, "twice at time 0", None, None),
        ("Run 1\nt,x\n0,1\nRun 2\nt,x\n0,2", {}, "run='Run 1'", {"run": "Run 2"}, [2]),
        ("Run #1,,Run #2,\nt,x,t,x\n0,1,4,2", {}, "run=", {"run": "Run #2"}, [2]),
        ("t,x\n0,1\nlost,it\n1,2", {}, "Row 3.*lost", None, None),
    ],
)
def test_what_is_ambiguous_is_refused(read, text, options, message, cure, x):
    with pytest.raises(sd.InputError, match=message):
        read(text, **options)
    if cure:
        assert read(text, **options | cure).position.values.ravel().tolist() == x


def test_the_result_says_what_was_read(read):
    assert read("Time (msec),X (cm),Y (cm),Z (cm)\n0,1,2,3", axes=("z", "-x")).attrs == {
        "layout": "plain table",
        "file_time_unit": "ms",
        "file_length_unit": "cm",
        "file_axes": "z, x",
        "flipped": "x",
    }
    assert read("frame,particle,ecc,x,y\n0,0,0,1,2", fps=1).attrs == {
        "layout": "trackpy",
        "file_time_unit": "frames",
        "file_length_unit": "px",
        "file_axes": "x, y",
        "flipped": "y",
    }


def motive(kind, names, turns):
    """A rigid body and a marker, which stand still."""
    count = len(names)
    return (
        f"Format Version,1.23,Rotation Type,{kind},Length Units,Meters\n\n"
        f",Type{',Rigid Body' * (count + 3)}{',Marker' * 3}\n"
        f",Name{',box' * (count + 3)}{',spot' * 3}\n"
        f",{',Rotation' * count}{',Position' * 6}\n"
        f"Frame,Time (Seconds),{','.join(names)},X,Y,Z,X,Y,Z\n"
    ) + "".join(f"{i},{i / 10},{','.join(map(str, q))},1,2,3,4,5,6\n" for i, q in enumerate(turns))


def qualisys(turns):
    names = ",".join(f"Rot[{entry}]" for entry in range(9))
    rows = [",".join(map(str, matrix.ravel("F"))) for matrix in turns.as_matrix()]
    return f"NO_OF_FRAMES,{len(rows)}\nFREQUENCY,10\nbox X,Y,Z,Residual,{names}\n" + "".join(
        f"1,2,3,0.2,{row}\n" for row in rows
    )


@given(st.integers(0, 1000), st.sampled_from([("x", "y", "z"), ("x", "-z", "y"), ("y", "x", "z")]))
def test_a_rotation_moves_the_bodys_points_as_it_did_in_the_file(read, seed, axes):
    rng = np.random.default_rng(seed)
    turns, point = Rotation.from_rotvec(rng.normal(size=(3, 3))), rng.normal(size=3)
    places, signs = ["xyz".index(a[-1]) for a in axes], [-1 if "-" in a else 1 for a in axes]
    plain = [f"{i},1,2,3,{','.join(map(str, q))}" for i, q in enumerate(turns.as_quat())]
    for text in (
        motive("Quaternion", "XYZW", turns.as_quat()),
        motive("XYZ", "XYZ", turns.as_euler("XYZ", degrees=True)),
        motive("ZXY", "XYZ", turns.as_euler("ZXY", degrees=True)[:, [1, 2, 0]]),
        qualisys(turns),
        "\n".join(["t,x,y,z,qx,qy,qz,qw", *plain]),
    ):
        orientation = read(text, axes=axes).orientation
        found = Rotation.from_quat(orientation.sel(quaternion=list("xyzw")).values[:, 0])
        expected = turns.apply(point)[:, places] * signs
        np.testing.assert_allclose(found.apply(point[places] * signs), expected, atol=1e-9)
        assert orientation[:, 1:].isnull().all()


def test_a_turn_in_the_plane_is_an_angle_and_a_tumble_is_none(read):
    angle = np.arange(8.0)
    about_y = motive(
        "Quaternion", "XYZW", Rotation.from_rotvec(np.outer(angle, [0, 1, 0])).as_quat()
    )
    np.testing.assert_allclose(read(about_y, axes=("x", "-z")).angle[:, 0], angle, atol=1e-9)
    np.testing.assert_allclose(read(about_y, axes=("x", "z")).angle[:, 0], -angle, atol=1e-9)
    assert "angle" not in read(about_y, axes="xy")


def test_arguments_are_read_by_label(read):
    text = "t,body,x,y\n0,a,1,2\n0,b,3,4"
    for origin in (pd.Series({"y": 2, "x": 1}), torch.tensor([1.0, 2.0], requires_grad=True)):
        assert first_frame(read(text, origin=origin)) == {"a": [0, 0], "b": [2, 2]}
    assert first_frame(read(text, bodies=pd.Series({"b": "cue"}))) == {"cue": [3, 4]}
    assert first_frame(read(text, bodies=read(text).body[1:])) == {"b": [3, 4]}
    assert first_frame(read(text, columns=pd.Series({"y": "x", "x": "y"})))["a"] == [2, 1]
    assert first_frame(read(text, scale=torch.tensor(2.0, requires_grad=True)))["a"] == [2, 4]


@pytest.mark.parametrize(
    "options",
    [
        {"fps": True},
        {"scale": np.True_},
        {"confidence": True},
        {"from_zero": 2.5},
        {"from_zero": "no"},
        {"origin": (True, False)},
        {"origin": "12"},
        {"bodies": "01"},
        {"bodies": [False, True]},
        {"bodies": pd.Series({1: 0, 0: 1, 5: 5})},
        {"axes": {"x", "y"}},
        {"columns": {"x": True}},
        {"encoding": 8},
    ],
)
def test_an_argument_of_another_kind_is_refused(read, options):
    with pytest.raises(sd.InputError, match=next(iter(options))):
        read("t,body,x,y\n0,0,1,2\n0,1,3,4", **options)

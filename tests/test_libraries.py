"""What the package assumes of numba, MuJoCo, torch and the machine, when that does not hold."""

import errno
import importlib.util
import os
import sys

import mujoco
import numba
import numpy as np
import pyro.distributions as dist
import pytest
import torch
from engine_scenes import all_pairs, floor, known, scene_of, state_of

import scmdyn as sd
from scmdyn._threads import thread_count
from scmdyn.engines.rigid import library
from scmdyn.engines.rigid.engine import RigidEngine
from scmdyn.engines.rigid.records import Layout

MODULE = """
from scmdyn._compiling import cached

@cached(slow=True)
def answer():
    return {answer}
"""


def imported(folder, answer):
    """The function of a module that is rewritten, as a new process would find it."""
    path = folder / "rewritten.py"
    source = MODULE.format(answer=answer)
    if not path.exists() or path.read_text() != source:
        path.write_text(source)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("it", path))
    exec(compile(source, path, "exec"), vars(module))
    return module.answer


def test_a_failed_write_of_the_cache_never_brings_back_old_code(tmp_path, monkeypatch):
    def replace(source, target, real=os.replace):
        if str(target).endswith(".nbc"):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target)

    assert imported(tmp_path, 1)() == 1
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="No space left"):
        patch.setattr(os, "replace", replace)
        assert imported(tmp_path, 22)() == 22
    assert imported(tmp_path, 22)() == 22
    again = imported(tmp_path, 22)
    assert again() == 22 and again.stats.cache_hits


def test_the_user_is_told_of_slow_compiling_only_when_it_happens(tmp_path, caplog):
    for _ in range(2):
        assert imported(tmp_path, 1)() == 1
        assert caplog.text.count("scmdyn is compiling") == 1


def test_threads_keep_to_the_cores_that_the_process_is_allowed(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 64)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # which loky takes as it takes a quota
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    assert thread_count() == 1
    monkeypatch.setenv("NUMBA_NUM_THREADS", "64")
    assert thread_count() == 64


def test_a_prior_with_no_inverse_cdf_reseeds_nothing(monkeypatch):
    seeded, before = [], torch.get_rng_state()
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded.append)
    sd.systems.bouncing_balls(2, mass=dist.Gamma(3.0, 2.0)).simulate([0, 0.1], seed=0)
    assert not seeded
    assert torch.equal(torch.get_rng_state(), before)


def test_without_cvxpylayers_the_error_names_the_other_solver(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpylayers", None)
    scm = sd.systems.bouncing_balls(2)
    with pytest.raises(ImportError, match='solver="fast"'):
        scm.fit(scm.simulate(np.arange(30) / 30, noise=1e-3, seed=0), solver="cvxpylayers")


def test_another_series_of_mujoco_is_refused(monkeypatch):
    monkeypatch.setattr(mujoco, "__version__", "4.20.0")
    with pytest.raises(ImportError, match="pip install"):
        sd.systems.block_tower(2).simulate([0, 1])


def test_mujocos_library_need_not_lie_beside_its_package(monkeypatch, tmp_path):
    expected = library.stages()
    monkeypatch.setattr(mujoco, "__file__", str(tmp_path / "__init__.py"))
    library.stages.cache_clear()
    library._library.cache_clear()
    assert library.stages() == expected


def test_mujocos_errors_and_warnings_cost_only_their_draw(monkeypatch, tmp_path, capfd):
    """Short of memory, MuJoCo drops contacts with a warning, or has an error that is fatal."""
    nodes = {i: sd.Box(1.0, 1.0) for i in range(4)} | {"floor": floor(3)}
    scene = scene_of(nodes, all_pairs(nodes, sd.Contact(0.2, 0.5)), axes=3, gravity=(0, 0, -10))
    tower, apart = (
        np.outer(0.5 + np.arange(4), (0, 0, 1)),
        np.outer(5 + 5 * np.arange(4), (0, 0, 1)),
    )
    start = known(scene, 2), state_of(scene, [tower, apart]), np.array([0, 0.1])
    expected, reasons, real = RigidEngine(scene).advance(*start).states, [], Layout._xml
    monkeypatch.chdir(tmp_path)
    for memory in range(12_000, 44_000, 4_000):
        size = f'<mujoco><size memory="{memory}"/>'
        monkeypatch.setattr(Layout, "_xml", lambda it, size=size: size + real(it).split("/>", 1)[1])
        with pytest.warns(sd.InferenceWarning) as caught:
            states = RigidEngine(scene).advance(*start).states
        reasons.append(str(caught[0].message))
        assert np.isnan(states[0, 1]).all()
        np.testing.assert_array_equal(states[1], expected[1])
    assert any("stack overflow" in reason for reason in reasons)
    assert any("Insufficient arena memory" in reason for reason in reasons)
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")

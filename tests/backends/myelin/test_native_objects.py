"""Targets, objects, the linker and the pool of threads."""

import ctypes
import gc
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import pytest
from commands import modules_after

from cellmill.backends.interface import CannotLoad
from cellmill.backends.myelin import linker, objects, targets, threads
from cellmill.backends.myelin.linker import elf
from cellmill.base.errors import CellmillError, ConfigError, FormatError

HERE = targets.resolve(targets.default_target())
EVERY_TARGET = [targets.Target(s, level) for s in targets.SYSTEMS for level in targets.TARGETS]
SQUARE = """
define void @square(ptr %to, i64 %number) nounwind {
  %result = mul i64 %number, %number
  store i64 %result, ptr %to
  ret void
}
"""
PARALLEL = """
define void @each(ptr %pool, ptr %task, ptr %context, i64 %count) nounwind {
  call void @cellmill_parallel(ptr %pool, ptr %task, ptr %context, i64 %count)
  ret void
}
define void @increment(ptr %counts, i64 %index) nounwind {
  %at = getelementptr i64, ptr %counts, i64 %index
  atomicrmw add ptr %at, i64 1 monotonic
  ret void
}
"""


def function(code, name, pointers):
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * pointers, ctypes.c_int64)(code.address(name))


def test_target_names():
    assert targets.resolve("darwin-aarch64").triple.startswith("arm64-apple")
    assert [targets.resolve(target.name) for target in EVERY_TARGET] == EVERY_TARGET
    assert targets.resolve("x86-64-v3").system == sys.platform
    with pytest.raises(ConfigError, match=r"'avx2'.*x86-64-v3"):
        targets.resolve("avx2")


def test_detection_agrees_with_llvm():
    features = llvm.get_host_cpu_features()
    telling = {"x86-64-v2": "sse4.2", "x86-64-v3": "avx2", "x86-64-v4": "avx512vl"}
    for level, feature in telling.items():
        assert targets.runs_here(targets.resolve(level)) == features.get(feature, False)


def test_an_older_processor_gets_older_code(monkeypatch):
    monkeypatch.setattr(targets, "_levels_here", lambda: ("x86-64-v2",))
    assert targets.default_target() == "x86-64-v2"
    assert targets.best_here(targets.TARGETS).level == "x86-64-v2"
    assert targets.best_here(["x86-64-v3", "aarch64"]) is None
    newer = targets.resolve("x86-64-v3")
    with pytest.raises(CannotLoad, match="x86-64-v3"):
        linker.link(objects.compile_object(SQUARE, newer), newer)


@pytest.mark.parametrize("target", EVERY_TARGET, ids=lambda target: target.name)
def test_objects_are_deterministic_and_self_contained(target):
    ir = SQUARE + PARALLEL + threads.RUNTIME
    assert objects.compile_object(ir, target) == objects.compile_object(ir, target)
    needs_libm = "define float @f(float %x) { %y = frem float %x, 3.0 ret float %y }"
    with pytest.raises(CellmillError, match="fmodf"):
        objects.compile_object(needs_libm, target)


@pytest.mark.parametrize("link", [linker.link, linker.link_with_llvm])
def test_linked_code_runs(link):
    code, result = link(objects.compile_object(SQUARE, HERE), HERE), np.zeros(1, np.int64)
    function(code, "square", 1)(result.ctypes.data, 12)
    assert result == 144
    with pytest.raises(CannotLoad, match="absent"):
        code.address("absent")


def test_a_damaged_object_is_refused():
    data = objects.compile_object(SQUARE, targets.resolve("linux-x86-64-v3"))
    for damaged in (b"", b"MZ" + data[2:], data[:50], data[: len(data) // 2]):
        with pytest.raises(FormatError):
            elf.lay_out(damaged)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS loads through LLVM")
def test_linking_imports_no_llvm(tmp_path):
    (tmp_path / "object").write_bytes(objects.compile_object(SQUARE, HERE))
    script = f"""
from cellmill.backends.myelin import linker, targets
code = linker.link(open("object", "rb").read(), targets.resolve("{HERE.name}"))
assert code.address("square")
"""
    assert "llvmlite" not in modules_after(script, cwd=tmp_path)


@pytest.fixture(scope="module")
def code():
    return linker.link(objects.compile_object(PARALLEL + threads.RUNTIME, HERE), HERE)


def count_pieces(code, address, count, rounds):
    counts, each = np.zeros(count + 1, np.int64), function(code, "each", 3)
    for _ in range(rounds):
        each(address, code.address("increment"), counts.ctypes.data, count)
    return counts.tolist() == [rounds] * count + [0]


def all_threads_take_part(code, pool, count):
    """Each piece waits for the others, so this ends only if they run at once."""
    barrier = threading.Barrier(count, timeout=30)
    task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(lambda *_: barrier.wait())
    time.sleep(0.1)  # lets the workers fall asleep
    function(code, "each", 3)(pool.address, task, None, count)
    return not barrier.broken


def test_each_piece_runs_once(code):
    pool = threads.Pool(code, 3)
    for count in (0, 1, 2, 7, 1000):
        assert count_pieces(code, None, count, 3)
        assert count_pieces(code, pool.address, count, 300)
    assert all_threads_take_part(code, pool, 3)


def test_callers_can_share_a_pool(code):
    pool = threads.Pool(code, 2)
    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(lambda _: count_pieces(code, pool.address, 500, 300), range(4)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_has_its_own_workers(code):
    pool = threads.Pool(code, 2)
    assert all_threads_take_part(code, pool, 2)
    child = os.fork()
    if not child:
        os._exit(0 if all_threads_take_part(code, pool, 2) else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert all_threads_take_part(code, pool, 2)


def test_workers_end_with_their_pool(code):
    before = set(threading.enumerate())
    pool = threads.Pool(code, 3)
    workers = set(threading.enumerate()) - before
    assert len(workers) == 2
    del pool
    gc.collect()
    for worker in workers:
        worker.join(30)
        assert not worker.is_alive()


@pytest.mark.parametrize("best", ["x86-64-v3", "x86-64-v3-vnni", "x86-64-v4"])
def test_all_processors_with_avx2_have_the_same_default_targets(monkeypatch, best):
    monkeypatch.setattr(targets, "_levels_here", lambda: ("x86-64-v2", "x86-64-v3", best))
    assert targets.default_targets() == ("x86-64-v3", "x86-64-v4")
    assert targets.best_level() == best.removesuffix("-vnni")

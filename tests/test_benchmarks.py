"""The benchmarks' own instruments. Nothing here asserts a speed."""

import json
import sys

import pytest
from commands import run
from shared_data import ROOT


def test_a_part_prints_a_markdown_table(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "--parts", "roofline", "--rounds", "1"]
    table = run(*command, "--cache", tmp_path, cwd=ROOT)
    assert "| Working set, KiB | Reading, GB/s | Peak, GFLOP/s |\n| --- |" in table


@pytest.mark.skipif(sys.platform != "linux", reason="private memory is read from /proc")
def test_the_launcher_counts_the_memory_of_a_grandchild():
    inner = "import time; data = b'x' * (100 << 20); time.sleep(0.5)"
    outer = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {inner!r}])"
    launcher = [sys.executable, ROOT / "benchmarks" / "launcher.py", "--private"]
    cost = json.loads(run(*launcher, sys.executable, "-c", outer))
    assert 100 << 20 < cost["memory"] < 150 << 20
    assert 100 << 20 < cost["private"] < 150 << 20

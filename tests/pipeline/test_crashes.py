"""Real processes that are killed, run out of disk, or race."""

import random
import shutil
import signal
import subprocess
import sys

import faults
import pytest
from commands import warm_processes
from conversions import debris, export, numbers, report_of, seed_of, write_config

from cellmill.base.digests import folder_digests
from cellmill.base.files import read_json
from cellmill.pipeline import convert

processes = warm_processes()


def exit_code_of(function, *arguments):
    process = processes.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


@pytest.fixture
def reset(tmp_path, config, model, out):
    """Gives an output with version 1, and a source whose conversion must run every stage."""
    convert(config)
    shutil.rmtree(out / "stages")
    shutil.copytree(out, tmp_path / "before")
    export(model, seed=2)

    def restore():
        shutil.rmtree(out)
        shutil.copytree(tmp_path / "before", out)

    return restore


def points(config, count):
    """Seeded points all over a run, and half of them at its end, where it publishes."""
    total = processes.Value("i", 0)
    assert exit_code_of(faults.count_changes, config, total) == 0
    generator, late = random.Random(6), total.value - 60
    early = generator.sample(range(late), count // 2)
    return early + generator.sample(range(late, total.value), count // 2)


def check_and_recover(config, out):
    live = seed_of(out)
    assert live == int((out / "CURRENT").read_text())
    assert [seed_of(out / "versions" / str(n)) for n in numbers(out)] == numbers(out)
    for stage in out.glob("stages/*/*"):
        files = folder_digests(stage)
        del files["stage.json"]
        assert files == read_json(stage / "stage.json")["files"]
    result = convert(config)
    assert (result["version"], seed_of(out), numbers(out), debris(out)) == (2, 2, [1, 2], [])
    assert report_of(result)["version"] == 2
    return live


@pytest.mark.exhaustive
def test_sigkill_at_fifty_points(config, out, reset):
    seen = set()
    for point in points(config, 50):
        reset()
        assert exit_code_of(faults.killed_at, config, point) == -signal.SIGKILL
        seen.add(check_and_recover(config, out))
    assert seen == {1, 2}


@pytest.mark.exhaustive
def test_a_disk_that_fills_at_any_point(config, out, reset):
    codes = set()
    for point in points(config, 8):
        reset()
        codes.add(exit_code_of(faults.disk_full_from, config, point))
        check_and_recover(config, out)
    assert codes - {0} == {1}


ON_A_SMALL_DISK = """
import os, pathlib, sys
from cellmill.base.errors import CellmillError
from cellmill.pipeline import convert
from cellmill.pipeline.publish.prune import prune
from cellmill.runtime import load

config, out = sys.argv[1], pathlib.Path("out")
convert(config)
disk, failures = os.statvfs(out), 0
for blocks in range(0, disk.f_bavail, 4):
    (out / "filler").unlink(missing_ok=True)
    (out / "filler").write_bytes(bytes(max(0, os.statvfs(out).f_bavail - blocks) * disk.f_bsize))
    try:
        result = convert(config, ["source=retrained"])
        break
    except CellmillError as error:
        assert "No space left" in str(error), error
        assert load(out).version in (1, 2)
        failures += 1
assert failures > 3 and result["version"] == load(out).version == 2
assert not list(out.glob(".cellmill/tmp/*"))
with (out / "filler").open("ab") as filler:
    filler.write(bytes(os.statvfs(out).f_bavail * disk.f_bsize))
assert prune(str(out), keep=1).versions == [1]
"""


def test_a_real_full_disk(tmp_path, config, out):
    out.mkdir()
    export(tmp_path / "retrained", seed=2)
    mount = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m none out && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], cwd=tmp_path).returncode:
        pytest.skip("needs Linux with user namespaces, to mount a small disk")
    subprocess.run(
        [*mount, sys.executable, "-c", ON_A_SMALL_DISK, config], cwd=tmp_path, check=True
    )


@pytest.mark.parametrize("seeds", [(1, 1, 1, 1), (1, 2, 3, 4), (1, 1, 2, 2)])
def test_four_conversions_race_into_one_output(tmp_path, out, seeds):
    barrier, queue, racers = processes.Barrier(4), processes.Queue(), []
    for index, seed in enumerate(seeds):
        export(tmp_path / f"model{index}", seed)
        config = write_config(tmp_path, f"name: '{seed}'", name=str(index), source=f"model{index}")
        racers.append(
            processes.Process(target=faults.convert_together, args=(config, barrier, queue))
        )
        racers[-1].start()
    results = [queue.get(timeout=120) for _ in racers]
    for racer in racers:
        racer.join()
    assert all(seed_of(result["bundle"]) == int(result["name"]) for result in results)
    assert numbers(out) == list(range(1, len(set(seeds)) + 1))
    assert {result["version"] for result in results if result["published"]} == set(numbers(out))
    assert seed_of(out) in seeds and debris(out) == []

"""Real processes that are killed or race while they publish to S3."""

import os
import random
import re
import signal

import pytest
import s3_runs
from commands import warm_processes
from conversions import export, seed_of, write_config
from web_servers import HANG_UP

from cellmill.pipeline import convert
from cellmill.pipeline.publish import lease
from cellmill.pipeline.publish.versions import Versions

pytestmark = pytest.mark.exhaustive
processes = warm_processes()


def test_sigkill_at_fifty_points(tmp_path, model, s3, proxy, bucket, monkeypatch):
    config, versions = write_config(tmp_path, "myelin: none", output=bucket), Versions(bucket)
    convert(config)
    assert seed_of(bucket) == 1  # now in the cache, so that each run makes the same requests
    first = s3.cat([f"{bucket}/CURRENT", f"{bucket}/cellmill-state.json"])
    export(model, seed=2)
    pipe, theirs = processes.Pipe()
    parent = processes.Process(
        target=s3_runs.fork_conversions, args=(s3_runs.settings(), config, theirs), daemon=True
    )
    parent.start()

    def run(point):
        """Kills a run once the server has acted on its request of this number."""
        s3.invalidate_cache()
        if later := [
            name for name in s3.find(bucket) if re.search(r"versions/(?!1/)|locks/", name)
        ]:
            s3.rm(later)
        s3.pipe(first)
        pipe.send(True)
        child = pipe.recv()

        def kill(request):
            proxy.answer(request)
            os.kill(child, signal.SIGKILL)
            return HANG_UP

        proxy.reset()
        proxy.fail(1, lambda _: len(proxy.requests) - 1 == point, kill)
        pipe.send(True)
        return pipe.recv()

    assert run(None) == 0
    writes = [i for i, each in enumerate(proxy.requests) if each.method in ("PUT", "DELETE")]
    reads = sorted({*range(len(proxy.requests))} - {*writes})
    points = [*writes, *random.Random(6).sample(reads, 50 - len(writes))]
    seen = set()
    wait = lease.Lease._wait

    def with_no_patience(turn):
        with monkeypatch.context() as patch:
            patch.setattr(lease, "_ABANDONED_SECONDS", 0.01)
            return wait(turn)

    monkeypatch.setattr(lease.Lease, "_wait", with_no_patience)
    for point in points:
        assert run(point) == -signal.SIGKILL
        seen.add(live := seed_of(bucket))
        assert live == versions.current()
        if point in writes:  # a read leaves what the write before it left
            result = convert(config)
            assert (seed_of(bucket), versions.numbers()) == (2, [1, result["version"]])
    assert seen == {1, 2}
    pipe.send(False)
    parent.join()


@pytest.mark.parametrize("seeds", [(1, 1, 1, 1), (1, 2, 3, 4)])
def test_four_machines_race_into_one_output(tmp_path, bucket, seeds):
    barrier, queue, racers = processes.Barrier(4), processes.Queue(), []
    for index, seed in enumerate(seeds):
        export(tmp_path / f"m{index}", seed)
        more = f"name: '{seed}'\nwork: work{index}"
        config = write_config(tmp_path, more, name=str(index), source=f"m{index}", output=bucket)
        arguments = s3_runs.settings(), config, barrier, queue
        racers.append(processes.Process(target=s3_runs.convert_together, args=arguments))
        racers[-1].start()
    results = [queue.get(timeout=280) for _ in racers]
    for racer in racers:
        racer.join()
    assert all(seed_of(result["bundle"]) == int(result["name"]) for result in results)
    versions = Versions(bucket)
    published = sorted(result["version"] for result in results if result["published"])
    assert published == versions.taken() == sorted(versions.state().live)
    assert len(published) == len(set(seeds)) and versions.current() == versions.state().live[-1]

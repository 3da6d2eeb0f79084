"""The tasks under Luigi's own command line, inside users' pipelines, and with a real luigid."""

import datetime
import json
import shutil
import sys
import time
import urllib.parse
import urllib.request

import pytest
from commands import cellmill, finish, luigi, results, server, start, start_cellmill
from conversions import INPUT, STAGES, debris, export, numbers, ran, seed_of, snapshot, write_config
from shared_data import ROOT

from cellmill.runtime import load

MODULE = ("--module", "cellmill.pipeline")
TASKS = "LoadMasterSpec CompileMyelin CompileXla TransformComponents ConvertVariables Verify"


def write_many(folder, count):
    for seed in range(count):
        export(folder / f"m{seed}", seed)
    models = "".join(f"- {{name: m{seed}, source: m{seed}}}\n" for seed in range(count))
    (folder / "many.yaml").write_text(f"xla: none\noutput: out\nmodels:\n{models}")
    return folder / "many.yaml"


@pytest.mark.exhaustive
def test_the_example_converts_with_two_workers_and_no_tensorflow(tmp_path, out):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    overrides = json.dumps([f"output={out}"])
    arguments = ["--config", ROOT / "configs" / "tagger.yaml", "--overrides", overrides]
    first = luigi(*MODULE, "cellmill.Convert", *arguments, "--workers", 2, path=[tmp_path])
    assert "7 ran successfully" in first.stderr
    assert "DT" in load(out).annotate([["the", "cat"]])[0][0].tag
    (report,) = out.glob("reports/*.json")
    assert ran(json.loads(report.read_text())) == STAGES
    before = snapshot(out)
    again = luigi(*MODULE, "cellmill.Convert", *arguments, path=[tmp_path])
    assert "Did not run any tasks" in again.stderr
    assert (snapshot(out), debris(out)) == (before, [])


def test_a_stage_runs_by_itself(config, out):
    luigi(*MODULE, "cellmill.CompileMyelin", "--config", config)
    assert sorted(stage.name for stage in out.glob("stages/*")) == ["load", "myelin"]
    assert "5 ran successfully" in luigi(*MODULE, "cellmill.Convert", "--config", config).stderr
    assert (seed_of(out), debris(out)) == (1, [])


def test_a_run_ends_with_its_version_and_report_or_one_refusal(config, out):
    def ending(*more, code=0):
        said = luigi(*MODULE, "cellmill.Convert", "--config", config, *more, code=code).stderr
        assert "Traceback" not in said
        return said, said.rpartition("Luigi Execution Summary =====")[2].strip()

    for workers, headline in [(2, "published version 1"), (1, "version 1 stays current")]:
        _, last = ending("--workers", workers)
        (report,) = out.glob("reports/*.html")
        assert last.startswith(f"model: {headline}") and last.endswith(str(report))
    rename = json.dumps([f"source.aliases.{INPUT}=x"])
    said, last = ending("--overrides", rename, "--workers", 2, code=1)
    assert last.startswith("model: refused") and "reports/" in last
    assert said.count("the gate refused") == last.count("the gate refused") == 1


@pytest.mark.parametrize(
    ("task", "change", "message"),
    [
        ("Convert", "ouput=x", "did you mean 'output'"),
        ("Convert", "source=absent", "does not exist"),
        ("Convert", "source.signatures=absent", "absent"),
        ("Verify", "source=absent", "does not exist"),
    ],
)
def test_a_failure_exits_non_zero(tmp_path, config, task, change, message):
    arguments = ["--config", config, "--overrides", json.dumps([change])]
    failed = luigi(*MODULE, f"cellmill.{task}", *arguments, cwd=tmp_path, code=1)
    assert message in failed.stderr


def test_one_bad_model_stops_no_other(tmp_path, out):
    config = write_many(tmp_path, 3)
    shutil.rmtree(tmp_path / "m1")
    luigi(*MODULE, "cellmill.Convert", "--config", config, code=1)
    assert (seed_of(out / "m0"), seed_of(out / "m2")) == (0, 2)


USERS_PIPELINE = """
import multiprocessing, os, pathlib
import luigi
from cellmill.pipeline import Convert

multiprocessing.set_start_method(os.environ["START"], force=True)

class Verify(luigi.Task):
    def requires(self):
        return Convert(config="model.yaml")

    def output(self):
        return luigi.LocalTarget("checked")

    def run(self):
        pathlib.Path("checked").write_text(self.input().path)

class Broken(luigi.Task):
    def run(self):
        raise RuntimeError
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.exhaustive
def test_inside_a_pipeline_with_its_own_verify(tmp_path, config, out, method):
    (tmp_path / "pipeline.py").write_text(USERS_PIPELINE)
    options = {"cwd": tmp_path, "path": [tmp_path], "START": method}
    luigi("--module", "pipeline", "Verify", "--workers", 2, **options)
    assert (tmp_path / "checked").read_text() == str(out / "versions" / "1")
    assert (seed_of(out), debris(out)) == (1, [])


def test_a_users_exit_codes_stay_luigis(tmp_path):
    (tmp_path / "pipeline.py").write_text(USERS_PIPELINE)
    failed = luigi("--module", "pipeline", "Broken", path=[tmp_path], START="fork", code=0)
    assert "1 failed" in failed.stderr


def test_one_process_sees_each_retraining(config, model, out):
    import luigi

    from cellmill.pipeline import Convert

    for seed in (1, 2):
        export(model, seed)
        task = Convert(config=config)
        assert not task.complete() and not task.output().exists()
        assert luigi.build([task], local_scheduler=True)
        assert (seed_of(task.output().path), debris(out)) == (seed, [])
    chain = []
    while task := task.requires():
        chain.insert(0, task.task_family)
    assert chain == [f"cellmill.{name}" for name in TASKS.split()]
    shutil.rmtree(out)
    assert not Convert(config=config).complete()


@pytest.fixture
def nightly(tmp_path):
    """The shipped example, with a trainer that takes the next of some ready models."""
    home = shutil.copytree(ROOT / "examples" / "retraining", tmp_path / "nightly")
    for day in range(4):
        export(tmp_path / str(datetime.date.today() - datetime.timedelta(day)), seed=day)
    (home / "train.py").write_text(
        "import os, shutil, sys\n"
        f"shutil.copytree('{tmp_path}/' + os.path.basename(sys.argv[1])[:10], sys.argv[1])"
    )
    return home


@pytest.mark.exhaustive
def test_the_example_with_an_upstream(nightly):
    out, arguments = nightly / "build" / "nightly", ("--module", "nightly", "TrainAndConvert")
    luigi(*arguments, "--workers", 2, path=[nightly])
    assert (seed_of(out), debris(out)) == (0, [])
    assert "Did not run any tasks" in luigi(*arguments, path=[nightly]).stderr
    shutil.rmtree(nightly / "exports")
    (nightly / "train.py").write_text("raise SystemExit(1)")
    luigi(*arguments, path=[nightly], code=1)


@pytest.mark.exhaustive
def test_the_example_under_range_daily(nightly):
    out, today = nightly / "build" / "nightly", datetime.date.today()
    first, last = today - datetime.timedelta(3), today - datetime.timedelta(1)
    luigi("--module", "nightly", "Nightly", "--date", last, path=[nightly])
    days = ("--module", "nightly", "RangeDaily", "--of", "Nightly")
    days += ("--start", first, "--stop", today, "--days-forward", 1)
    luigi(*days, path=[nightly])
    assert (numbers(out), seed_of(out)) == ([1, 2, 3], 1)  # missed days never replace a later one
    shutil.rmtree(nightly / "exports")
    cellmill("prune", out, "--keep", 0)
    assert "Did not run any tasks" in luigi(*days, path=[nightly]).stderr


@pytest.fixture
def luigid(tmp_path):
    def command(port):
        launch = "import luigi.cmdline; luigi.cmdline.luigid()"
        options = ["--address", "127.0.0.1", "--port", port, "--state-path", tmp_path / "state"]
        return [sys.executable, "-c", launch, *options]

    with server(command, tmp_path / "luigid.log") as url:
        yield url


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("settings", "second_error"),
    [
        ("retry_delay = 0\nprune_on_get_work = true", "saved_model.pb"),
        ("retry_count = 1", "disabled"),
    ],
)
def test_a_failure_ends_however_luigid_retries(tmp_path, out, request, settings, second_error):
    (tmp_path / "luigi.cfg").write_text(f"[worker]\nkeep_alive = true\n[scheduler]\n{settings}")
    config, url = write_many(tmp_path, 2), request.getfixturevalue("luigid")
    (tmp_path / "m0" / "saved_model.pb").write_text("no graph")
    for error in ("saved_model.pb", second_error):
        arguments = ("convert", config, "--scheduler-url", url, "--json")
        damaged, sound = results(cellmill(*arguments, cwd=tmp_path, code=None))
        assert error in damaged["error"] and seed_of(sound["bundle"]) == 1


@pytest.mark.exhaustive
def test_luigis_own_command_names_a_stage_that_times_out(tmp_path, model):
    (tmp_path / "slow.py").write_text(
        "import time\nclass Slow:\n    def run(self, bundle, out):\n        time.sleep(200)"
    )
    config = write_config(tmp_path, "stages: slow:Slow")
    cellmill("convert", config, "--set", "stages=[]")
    (tmp_path / "luigi.cfg").write_text("[worker]\ntimeout = 5")
    options = {"cwd": tmp_path, "path": [tmp_path], "code": 1}
    failed = luigi(*MODULE, "cellmill.Convert", "--config", config, **options)
    assert "model: in the stage slow, its process was stopped by the [worker]" in failed.stderr


def ask(url, method, **arguments):
    query = urllib.parse.urlencode({"data": json.dumps(arguments)})
    with urllib.request.urlopen(f"{url}/api/{method}?{query}") as response:
        return json.load(response)["response"]


@pytest.mark.exhaustive
def test_two_workers_and_a_luigid_convert_eight_models(tmp_path, out, luigid):
    config = write_many(tmp_path, 8)
    arguments = ("convert", config, "--scheduler-url", luigid, "--json")
    workers = [start_cellmill(*arguments) for _ in range(2)]
    reported = [results(finish(worker)) for worker in workers]
    for seed, pair in enumerate(zip(*reported, strict=True)):
        assert [seed_of(result["bundle"]) for result in pair] == [seed, seed]
        assert sum(result["published"] for result in pair) == 1
        assert numbers(out / f"m{seed}") == [1]
    done = ask(luigid, "task_list", status="DONE", upstream_status="")
    assert len(done) == 8 * 7
    verify = next(name for name in done if name.startswith("cellmill.Verify"))
    message = ask(luigid, "get_task_status_message", task_id=verify)
    assert message["statusMessage"] == "verify: step 6 of 7"

    export(tmp_path / "m0", seed=9)
    one = (*MODULE, "cellmill.Convert", "--config", config, "--model", "m0")
    quietly = ("--no-lock", "--log-level", "ERROR")
    rivals = [start("luigi", *one, "--scheduler-url", luigid, *quietly) for _ in range(2)]
    while rivals:
        for rival in [rival for rival in rivals if rival.poll() is not None]:
            assert rival.returncode != 0 or seed_of(out / "m0") == 9
            rivals.remove(rival)
            finish(rival, code=None)
        time.sleep(0.05)
    assert seed_of(out / "m0") == 9

    shutil.rmtree(out / "m0")  # for ten seconds, luigid goes on calling its tasks done
    code = finish(start("luigi", *one, "--scheduler-url", luigid), code=None).returncode
    assert (code == 0) == (out / "m0" / "CURRENT").exists()
    cellmill(*arguments)
    assert seed_of(out / "m0") == 9


AWKWARD_SETTINGS = """
[worker]
keep_alive = true
task_limit = 2
wait_interval = 3600
cache_task_completion = true
task_process_context = absent.Context
[scheduler]
retry_delay = 0
prune_on_get_work = true
record_task_history = true
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_workers_report_each_models_own_ending(tmp_path, out, workers):
    config = write_many(tmp_path, 3)
    (tmp_path / "m1" / "saved_model.pb").write_text("no graph")
    (tmp_path / "crash.py").write_text(
        "import os\nclass Crash:\n    def run(self, bundle, out):\n        os.kill(os.getpid(), 9)"
    )
    crashing = write_config(tmp_path, "stages: crash:Crash", source="m0", output="other")
    (tmp_path / "luigi.cfg").write_text(AWKWARD_SETTINGS)
    options = {"code": 1, "path": [tmp_path], "cwd": tmp_path}
    finished = cellmill("convert", crashing, config, "--workers", workers, "--json", **options)
    crashed, first, damaged, third = results(finished)
    assert (ran(first), seed_of(third["bundle"])) == (STAGES, 2)
    assert damaged["exit_code"] == 3 and "saved_model.pb" in damaged["error"]
    assert crashed["error"].startswith(
        "model: in the stage crash, its process was killed by SIGKILL"
    )
    assert "Traceback" not in finished.stderr
    assert debris(out / "m0") == debris(out / "m1") == debris(tmp_path / "other") == []

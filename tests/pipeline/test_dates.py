"""What a task that requires `Convert` is given, and dated tasks on bad nights."""

import datetime
import json

import luigi
import numpy as np
import pytest
from commands import invoke
from conversions import INPUT, OUTPUT, X, expected, export, numbers, seed_of, weights, write_weights
from luigi.tools.range import RangeDaily

from cellmill.pipeline import Convert, convert


def day(number):
    return datetime.date(2026, 1, number)


class Daily(Convert):
    """Day N's model has the weights of seed N."""

    date = luigi.DateParameter()

    def settings(self):
        return {"source.model": f"{self.config.rpartition('/')[0]}/exports/{self.date.day}"}


@pytest.fixture
def daily(tmp_path):
    for number in (1, 2, 3):
        export(tmp_path / "exports" / str(number), number)
    config = tmp_path / "daily.yaml"
    config.write_text("source: {model: exports}\nxla: none\nmyelin: none\noutput: out\n")
    return lambda number: Daily(day(number), config=str(config))


def build(*tasks):
    return all(luigi.build([task], local_scheduler=True, log_level="ERROR") for task in tasks)


def test_a_withheld_version_is_never_handed_on(config, model, out):
    def handed_on(**options):
        task = Convert(config=config, **options)
        assert build(task)
        return seed_of(task.output().path)

    convert(config)
    export(model, seed=2)
    assert (handed_on(no_publish=True), handed_on()) == (2, 2)
    invoke("rollback", out)
    assert (handed_on(), handed_on(no_publish=True)) == (1, 2)
    invoke("promote", out, 2)
    invoke("pin", out)
    export(model, seed=3)
    assert (handed_on(), numbers(out)) == (2, [1, 2, 3])


@pytest.mark.exhaustive
def test_a_day_that_was_rolled_back_hands_on_the_current_version(daily, out):
    assert build(daily(1), daily(2), daily(3))
    invoke("rollback", out)
    assert [seed_of(daily(number).output().path) for number in (1, 2, 3)] == [1, 2, 2]


def test_days_filled_in_from_the_newest_go_by_their_dates(daily, out):
    assert build(daily(3), daily(2), daily(1))
    assert {seed_of(daily(number).output().path) for number in (1, 2, 3)} == {3}
    rows = json.loads(invoke("versions", out, "--json").stdout)
    assert [(row["version"], row["date"]) for row in rows] == [
        (4 - number, str(day(number))) for number in (1, 2, 3)
    ]
    assert "2026-01-02" in invoke("versions", out).stdout
    invoke("prune", out, "--keep", 2)
    assert [seed_of(out / "versions" / str(number)) for number in numbers(out)] == [3, 2]
    invoke("rollback", out)
    assert seed_of(out) == 2
    rows = json.loads(invoke("versions", out, "--json").stdout)
    assert [row["held"] for row in rows] == [False, True]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("best", "passes"), [((3, 2), True), ((3, 1), False)])
def test_a_late_day_is_gated_against_the_day_before(tmp_path, daily, out, best, passes):
    # Labels nearest to the first of the best models, and next nearest to the second.
    labels = 0.6 * expected(best[0]) + 0.4 * expected(best[1])
    errors = {seed: np.abs(labels - expected(seed)).mean() for seed in (1, 2, 3)}
    assert sorted(errors, key=errors.get)[:2] == list(best)
    np.savez(tmp_path / "labels.npz", **{f"in/{INPUT}": X, f"out/{OUTPUT}": labels})
    with (tmp_path / "daily.yaml").open("a") as config:
        config.write("gate: {metrics: [{name: mean_error, data: labels.npz, margin: 0}]}")
    assert build(daily(1), daily(3))
    build(daily(2))
    report = json.loads(max(out.glob("reports/*.json")).read_text())
    assert (daily(2).complete(), report["compared_with"], seed_of(out)) == (passes, 1, 3)


def test_a_refused_day_can_be_skipped(tmp_path, daily, out):
    def days():
        now = int(datetime.datetime(2026, 1, 9).timestamp())
        chosen = {"config": daily(1).config}
        RangeDaily.clear_instance_cache()
        return RangeDaily(of=Daily, of_params=chosen, start=day(1), stop=day(3), now=now)

    kernel, bias = weights(2)
    write_weights(tmp_path / "exports" / "2" / "variables" / "variables", kernel, bias * np.inf)
    assert not build(days())
    errors = [json.loads(path.read_text())["error"] or "" for path in out.glob("reports/*.json")]
    assert any(f"cellmill skip {out} 2026-01-02" in error for error in errors)
    assert "is no date" in invoke("skip", out, "tuesday", code=2).output
    assert "has not come yet" in invoke("skip", out, "2999-01-01", code=2).output
    assert "has had no run" in invoke("skip", tmp_path / "typo", day(2), code=2).output
    invoke("skip", out, day(2))
    assert days().complete() and not daily(3).complete()
    assert (seed_of(daily(2).output().path), numbers(out)) == (1, [1])

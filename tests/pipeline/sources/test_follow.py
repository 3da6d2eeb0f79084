import os
import shutil
import time
from types import SimpleNamespace

import pytest
from conversions import export, seed_of, weights, write_weights

from cellmill.base.errors import ConfigError, FormatError, ModelError, SourceNotReadyError
from cellmill.cli.sources import local_source
from cellmill.frontends import table
from cellmill.frontends.tensorflow.source import SavedModelSource
from cellmill.pipeline import convert
from cellmill.pipeline.config.reader import read_configs
from cellmill.pipeline.sources.follow import follow

DATA = "variables/variables.data-00000-of-00001"


def followed(saved_model, **more):
    (entry,) = read_configs({"source": {"saved_model": saved_model, **more}, "output": "o"})
    source, follower = follow(entry.check().source)
    return SimpleNamespace(source=source, **vars(follower))


@pytest.mark.parametrize(
    "names",
    [
        ["10", "9", "temp-11", "12.tmp", "_13", "logs"],
        ["v10", "v9"],
        ["2026-10-01", "2026-9-30", "2026-10-02-luigi-tmp-0123456789"],
        ["export_20260102T0300Z", "export_20260101T2300Z"],
        ["2026-01-02 03:00", "2026-01-02"],
        ["01-12-2026", "30-11-2026", "02-12-2026.partial", "03-12-2026-broken"],
        ["2026-12-22-retry", "2026-12-22", "2026-12-21_a1b2c3"],
    ],
)
def test_the_newest_export_is_found_by_its_name(tmp_path, names):
    for name in names:
        export(tmp_path / "exports" / name, seed=1)
    assert followed(tmp_path / "exports").source.options.model.name == names[0]


def test_what_is_passed_over_is_named(tmp_path):
    for name in ("7", "8_old", "9-staging", "final"):
        export(tmp_path / name, seed=1)
    (tmp_path / "best.keras").touch()
    (tmp_path / "7_logs").mkdir()
    found = followed(tmp_path)
    assert found.source.options.model.name == "7"
    names = ("8_old", "9-staging", "final", "best.keras", "7_logs")
    assert all(name in " ".join(found.notes) for name in names)


@pytest.mark.parametrize("names", [("2026-01-02", "7"), ("01-02-2026", "02-01-2026")])
def test_exports_whose_order_is_unclear_are_refused(tmp_path, names):
    for name in names:
        export(tmp_path / name, seed=1)
    with pytest.raises(ConfigError, match="cannot tell whether"):
        followed(tmp_path)


@pytest.mark.parametrize("name", ["saved_model.pb", "variables/variables.index", DATA])
@pytest.mark.parametrize("part", [None, 0, 0.5])
def test_an_unfinished_export_is_skipped_or_refused_by_name(tmp_path, name, part):
    exports = tmp_path / "exports"
    path = export(exports / "2", seed=2) / name
    path.unlink() if part is None else os.truncate(path, int(path.stat().st_size * part))
    with pytest.raises(SourceNotReadyError, match="exports/2"):
        followed(exports)
    export(exports / "1", seed=1)
    found = followed(exports)
    assert found.source.options.model.name == "1"
    assert found.notes[0].startswith(f"skipped {exports / '2'}: ")


@pytest.mark.parametrize("lost", ["saved_model.pb", "variables", "."])
def test_a_single_unfinished_export_is_not_ready(model, lost):
    (os.unlink if (model / lost).is_file() else shutil.rmtree)(model / lost)
    with pytest.raises(SourceNotReadyError, match=str(model)):
        followed(model)


def test_a_foreign_model_gets_advice(tmp_path):
    (tmp_path / "model.tflite").write_bytes(b"\x1c\0\0\0TFL3")
    for place in (tmp_path / "model.tflite", tmp_path):
        with pytest.raises(ModelError, match="TensorFlow Lite"):
            followed(place)


def test_max_age_catches_a_trainer_that_has_stopped(model):
    for path in model.glob("variables/*"):
        os.utime(path, (time.time() - 2 * 86400,) * 2)
    assert followed(model / "saved_model.pb", max_age="3d").source.options.model == model
    with pytest.raises(SourceNotReadyError, match=r"was written 2 days.* ago"):
        followed(model, max_age="26h")


@pytest.mark.parametrize("scheme", ["", "local://"])
def test_a_training_folder_gives_its_latest_checkpoint(tmp_path, config, out, scheme):
    run = tmp_path / "run"
    run.mkdir()
    changes = [f"source.checkpoint={scheme}{run}"]
    with pytest.raises(SourceNotReadyError, match="run"):
        convert(config, changes)
    for step in (3, 4, 5):
        write_weights(run / f"ckpt-{step}", *weights(step))
    for step in (3, 4):  # the trainer has not yet announced the last
        (run / "checkpoint").write_text(f'model_checkpoint_path: "/trainer/ckpt-{step}"\n')
        convert(config, changes)
        assert seed_of(out) == step


@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_an_archive_is_the_same_source_as_its_folder(tmp_path, config, form):
    convert(config)
    archive = shutil.make_archive(tmp_path / "exports" / "7", form, tmp_path, "model")
    for source in (archive, tmp_path / "exports"):
        assert convert(config, {"source": source})["status"] == "unchanged"
    (copy,) = (tmp_path / "cache").rglob("saved_model.pb")
    copy.write_bytes(b"damaged in the cache")
    assert convert(config, {"source": archive})["status"] == "unchanged"


class OneFile(SavedModelSource):
    """A front end whose models are single files."""

    suffixes = (".one",)

    @classmethod
    def recognises(cls, options):
        return options.model.suffix == ".one"

    @classmethod
    def check_complete(cls, path):
        if path.read_text() != "whole":
            raise FormatError("cut short")


@pytest.mark.parametrize("scheme", ["", "local://"])
@pytest.mark.parametrize("layout", ["2026-01-0{}.one", "model-{}.one", "{}/model.one"])
def test_exports_may_be_files_of_any_front_end(tmp_path, monkeypatch, layout, scheme):
    monkeypatch.setattr(table, "FRONT_ENDS", (OneFile,))
    monkeypatch.setattr(table, "SUFFIXES", OneFile.suffixes)
    paths = [tmp_path / "exports" / layout.format(number) for number in (1, 2, 3)]
    for path, text in zip(paths, ("whole", "whole", "who"), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    found = followed(f"{scheme}{tmp_path}/exports")
    assert f"{scheme}{paths[1]}".startswith(found.location) and "cut short" in found.notes[0]
    assert found.source.options.model.name == paths[1].name
    with local_source(f"{scheme}{paths[0]}") as (local, _):
        assert local.read_text() == "whole"
    if "/" in layout:
        archive = shutil.make_archive(tmp_path / "packed", "zip", paths[0].parent)
        assert followed(archive).source.options.model.name == "model.one"
        (paths[2].parent / "other.one").write_text("whole")
        with pytest.raises(ConfigError, match="cannot tell whether"):
            followed(f"{scheme}{tmp_path}/exports")

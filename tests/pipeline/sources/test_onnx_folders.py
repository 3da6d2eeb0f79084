"""ONNX models in folders, in dated exports, behind URLs, and on a stand-in for the Hub."""

import hashlib
import json
import os
import re
import urllib.parse

import numpy as np
import onnx
import pytest
from commands import finish, invoke, start
from onnx_models import floats, model
from web_servers import Reply, serving

from cellmill.base.errors import ConfigError
from cellmill.cli.convert import _name_for
from cellmill.pipeline import convert
from cellmill.pipeline.config.reader import read_configs
from cellmill.pipeline.sources.follow import follow
from cellmill.runtime import load

X = floats(3, 20)
QUICK = ["xla=none", "myelin=none", "verify.tensorflow=false", "source.text=none"]
COMMIT = "0123456789abcdef" * 2 + "01234567"
TEXT = ["tokenizer.json", "config.json", "modules.json", "1_Pooling/config.json"]
UNUSED = ["model.safetensors", "tf_model.h5", "onnx/model_O3.onnx", "onnx/model_q4.onnx"]


def write(path, seed):
    """A model whose weights are in a file beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    graph = "g (float[n, 20] x) => (float[n, 30] y) { y = MatMul(x, w) }"
    proto = model(graph, w=floats(20, 30, seed=seed))
    onnx.save(proto, path, save_as_external_data=True, location=f"{path.name}.data")
    return path


def has_weights(output, seed):
    return np.allclose(load(output).run({"x": X})["y"], X @ floats(20, 30, seed=seed), atol=1e-4)


def touch(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")


def model_of(source):
    (raw,) = read_configs({"source": {"model": source, "text": "none"}, "output": "o"})
    return follow(raw.check().source)[0].options.model


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["model.onnx", "onnx/model.onnx"])
def test_a_folder_is_a_source_and_only_its_needed_files_are_fetched(tmp_path, name):
    file = write(tmp_path / "m" / name, 1)
    touch(tmp_path / "m", [*TEXT, *UNUSED, "model_fp16.onnx", "test_data_set_0/input_0.pb"])
    assert model_of(tmp_path / "m") == file
    copy = model_of(f"local://{tmp_path}/m")
    assert files_in(copy.parents[name.count("/")]) == {name, f"{name}.data", *TEXT}
    assert "Converts" in invoke("inspect", tmp_path / "m").stdout


def test_another_model_beside_it_is_not_guessed_at(tmp_path):
    write(tmp_path / "model.onnx", 1)
    touch(tmp_path, ["best.keras"])
    with pytest.raises(ConfigError, match=r"'model\.onnx' or 'best\.keras'"):
        model_of(tmp_path)


@pytest.mark.parametrize("scheme", ["", "local://"])
@pytest.mark.parametrize("layout", ["2026-12-0{}.onnx", "{}/model.onnx", "v{}/onnx/model.onnx"])
def test_dated_exports(tmp_path, out, scheme, layout):
    paths = [write(tmp_path / "exports" / layout.format(seed), seed) for seed in (1, 2, 3)]
    write(tmp_path / "exports" / "model.onnx", 4)  # a copy of some night's, which may be stale
    os.truncate(f"{paths[2]}.data", 100)
    result = convert({"source": f"{scheme}{tmp_path}/exports", "output": out}, QUICK)
    assert has_weights(out, 2)
    assert [note.split()[0] for note in result["notes"][:2]] == ["passed", "skipped"]
    assert "weights: changed (1 of 1" in invoke("diff", paths[0], tmp_path / "exports").stdout


@pytest.mark.parametrize(
    ("target", "name"),
    [
        ("/m/ranker/saved_model/1", "ranker"),
        ("/m/ranker/1767225600/saved_model.pb", "ranker"),
        ("/m/bge-small-v1.5/onnx/", "bge-small-v1.5"),
        ("/m/iris.keras", "iris"),
        ("hf://Xenova/all-MiniLM-L6-v2@main/onnx/model_q4.onnx", "all-MiniLM-L6-v2"),
        ("https://me:secret@127.0.0.1/iris.tar.gz?signature=a/b", "iris"),
    ],
)
def test_a_model_is_named_after_what_tells_it_apart(target, name):
    assert _name_for(target) == name


@pytest.fixture
def hub(tmp_path):
    """Serves the folder `repository` as owner/name, and runs cellmill against that."""
    folder = tmp_path / "repository"

    def answer(request):
        path = urllib.parse.unquote(request.path.partition("?")[0])
        if re.fullmatch(r"/api/models/owner/name(/revision/v1)?", path):
            siblings = [{"rfilename": name} for name in sorted(files_in(folder))]
            info = {"id": "owner/name", "sha": COMMIT, "siblings": siblings}
            return Reply(200, json.dumps(info).encode())
        if not path.startswith(prefix := f"/owner/name/resolve/{COMMIT}/"):
            return Reply(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        data = (folder / path.removeprefix(prefix)).read_bytes()
        tag = hashlib.sha256(data + path.encode()).hexdigest()
        return Reply(200, data, {"X-Repo-Commit": COMMIT, "ETag": f'"{tag}"'})

    def run(target, code=0, **more):
        server.reset()
        arguments = [target, "-o", tmp_path / "out", *(f"--set={change}" for change in QUICK)]
        variables = {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path / "hf", "HF_TOKEN": "", **more}
        done = finish(start("cellmill.cli.main", "convert", *arguments, **variables), code)
        gets = [each.path for each in server.requests if each.method == "GET"]
        return done, {path.partition(f"{COMMIT}/")[2] for path in gets} - {""}

    with serving(answer) as server:
        yield run


def test_only_the_needed_files_come_from_the_hub(tmp_path, out, hub):
    write(tmp_path / "repository" / "onnx" / "model.onnx", 1)
    touch(tmp_path / "repository", [*TEXT, *UNUSED])
    done, fetched = hub("hf://owner/name")
    assert fetched == {"onnx/model.onnx", "onnx/model.onnx.data", *TEXT}
    assert done.stdout.startswith("name: published") and has_weights(out, 1)
    assert f"hf://owner/name@{COMMIT}/onnx/model.onnx" in invoke("versions", out).stdout


@pytest.mark.exhaustive
def test_a_revision_a_file_and_what_is_absent(tmp_path, out, hub):
    write(tmp_path / "repository" / "onnx" / "model.onnx", 1)
    write(tmp_path / "repository" / "onnx" / "other.onnx", 2)
    _, fetched = hub("hf://owner/name@v1/onnx/other.onnx")
    assert fetched == {"onnx/other.onnx", "onnx/other.onnx.data"} and has_weights(out, 2)
    done, fetched = hub(f"hf://owner/name@{COMMIT}/onnx/other.onnx", HF_HUB_OFFLINE=1)
    assert "stays current" in done.stdout and not fetched
    assert "x.onnx: does not exist" in hub("hf://owner/name/x.onnx", 4)[0].stderr
    assert "does not exist, or needs HF_TOKEN" in hub("hf://owner/absent", 4)[0].stderr
    assert "expected hf://OWNER/NAME" in hub("hf://name", 2)[0].stderr


@pytest.mark.exhaustive
def test_a_repository_of_safetensors_gets_advice_and_no_download(tmp_path, hub):
    touch(tmp_path / "repository", ["config.json", "model.safetensors"])
    done, fetched = hub("hf://owner/name", 3)
    assert "snapshot_download('owner/name'" in done.stderr and fetched == {"config.json"}

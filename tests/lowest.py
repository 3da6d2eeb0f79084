"""Uses each dependency as a user would. `make test-lowest` runs it on the oldest versions.

Its argument is a Python that has moto, whose own needs would lift those versions.
"""

import contextlib
import functools
import http.server
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from pathlib import Path

import grpc
import numpy as np
import s3fs
from PIL import Image
from pyarrow import csv, parquet

from cellmill.formats import CheckpointReader, encode_tensor
from cellmill.graph.host import factory_of
from cellmill.protos.serving_pb2 import PredictRequest, PredictResponse
from cellmill.runtime import as_jax, load
from cellmill.runtime.remote import RemotePath

ROOT = Path(__file__).resolve().parents[1]
DENSE = ROOT / "tests" / "data" / "dense"
MODELS = Path(os.environ.get("CELLMILL_SHARED", ROOT.parent / "shared")) / "models"
CELLMILL = Path(sys.executable).with_name("cellmill")
CASE = json.loads((DENSE / "expected.json").read_text())
((INPUT, ROWS),), ((OUTPUT, EXPECTED),) = CASE["inputs"].items(), CASE["outputs"].items()
# Each conversion is verified against the outputs that TensorFlow gave.
PUBLIC_MODELS = [
    "hard/sources/keras_augmented/model.keras",
    "published/h5_keypoint/model.h5",
    "hard/sources/jpeg_bytes/model",
    "hard/sources/jax_attention/model",
    "zoo/k2_string_lookup/model",
    "zoo/tfx_taxi_estimator/model",
]


def cellmill(*arguments):
    subprocess.run([CELLMILL, *arguments], check=True)


def check(found):
    np.testing.assert_allclose(found, EXPECTED, atol=1e-5)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


@contextlib.contextmanager
def listening(port, *command, **options):
    with subprocess.Popen(command, **options) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield server
        finally:
            server.terminate()


def back_ends(folder):
    cellmill("convert", "--example", "--xla", "none", "--output", folder / "tagger")
    assert load(folder / "tagger").annotate([["the", "office"]])[0][0].xpos == "DT"
    cellmill("convert", DENSE, "--workers", "2", "--output", folder / "dense")
    for backend in ("myelin", "xla", "reference"):
        check(load(folder / "dense", backend).run({INPUT: ROWS})[OUTPUT])
    function, parameters = as_jax(folder / "dense")
    check(function(parameters, {INPUT: ROWS})[OUTPUT])


def checkpoints(folder):
    cellmill("checkpoint", "convert", DENSE, folder / "w.safetensors")
    cellmill("checkpoint", "convert", folder / "w.safetensors", folder / "w", "--format", "v1")
    before, after = CheckpointReader(DENSE), CheckpointReader(folder / "w")
    for name in before:
        np.testing.assert_array_equal(after.get_tensor(name), before.get_tensor(name))


def host_functions(_):
    """Those that no small model below calls."""
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10
    decode = factory_of("images.decode")(["png", "gif"], 3, "uint8", "only")
    for kind in ("png", "gif"):
        Image.fromarray(pixels).save(file := io.BytesIO(), kind)
        np.testing.assert_array_equal(decode(np.array(file.getvalue(), object))[0], pixels)
    # The example in the paper on SipHash.
    bucket = factory_of("hashing.bucket")(
        "siphash", 2**62, [0x0706050403020100, 0x0F0E0D0C0B0A0908]
    )
    assert bucket(np.array([bytes(range(15))], object))[0] == 0xA129CA6149BE45E5 % 2**62
    np.testing.assert_allclose(
        factory_of("special.apply")("Lgamma")(np.float64([5]))[0], np.log(24)
    )


def tables(folder):
    header = ";".join(f"{INPUT}_{index}" for index in range(len(ROWS[0])))
    lines = [f"id;{header}", "", *("007;" + ";".join(map(str, row)) for row in ROWS)]
    (folder / "in.csv").write_text("\n".join(lines).replace(".", ","), "utf-8-sig")
    lines = [json.dumps({"id": "007", INPUT: row}) for row in ROWS]
    (folder / "in.jsonl").write_text("\n".join(lines))

    def run(source, target, *flags):
        files = "--input", folder / source, "--output", folder / target
        cellmill("run", folder / "dense", *files, "--keep", "id", *flags)
        return folder / target

    check([json.loads(line)[OUTPUT] for line in run("in.csv", "o.jsonl").read_text().splitlines()])
    table = parquet.read_table(run("in.jsonl", "o.parquet", "--keep", INPUT))
    check(table[OUTPUT].to_pylist())
    parquet.write_table(table.drop_columns(OUTPUT), folder / "in.parquet")
    check(np.stack(csv.read_csv(run("in.parquet", "o.csv")).columns[1:], 1))


def server(folder):
    rest, rpc = free_ports(2)
    flags = f"--rest_api_port={rest}", f"--port={rpc}"
    with listening(rest, CELLMILL, "serve", folder / "dense", *flags) as process:
        get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
        url, body = f"http://127.0.0.1:{rest}", json.dumps({"instances": ROWS}).encode()
        check(json.load(get(f"{url}/v1/models/dense:predict", body))["predictions"])
        assert INPUT.encode() in get(f"{url}/v1/models/dense/metadata").read()
        assert b"cellmill_requests_total" in get(f"{url}/metrics").read()
        request = PredictRequest(model_spec={"name": "dense"})
        request.inputs[INPUT].ParseFromString(encode_tensor(np.float32(ROWS)))
        with grpc.insecure_channel(f"127.0.0.1:{rpc}") as channel:
            predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
            answer = PredictResponse.FromString(predict(request.SerializeToString(), timeout=60))
        check(np.reshape(answer.outputs[OUTPUT].float_val, (len(ROWS), -1)))
    assert process.returncode == 0


def web_to_s3(folder, python):
    shutil.make_archive(folder / "model", "zip", DENSE)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    web = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=web.serve_forever, daemon=True).start()
    (port,) = free_ports(1)
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}",
        AWS_ACCESS_KEY_ID="test",
        AWS_SECRET_ACCESS_KEY="test",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        FSSPEC_S3_ENDPOINT_URL=f"http://127.0.0.1:{port}",
    )
    moto = python, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"
    with listening(port, *moto, stderr=subprocess.DEVNULL):
        s3fs.S3FileSystem(endpoint_url=os.environ["AWS_ENDPOINT_URL"]).mkdir("models")
        source = f"http://127.0.0.1:{web.server_port}/model.zip"
        cellmill("convert", source, "--xla", "none", "--output", "s3://models/dense")
        check(load("s3://models/dense").run({INPUT: ROWS})[OUTPUT])
        assert not RemotePath("s3://models/dense/CURRENT").create(b"overwritten")


def public_models(folder):
    if not MODELS.is_dir() and not os.environ.get("CELLMILL_REQUIRE_SHARED"):
        print(f"skipped Keras files, images and text, which need {MODELS}")
        return
    entries = [
        {
            "name": path.parent.name,
            "source": str(path),
            "output": str(folder / path.parent.name),
            "verify": {"cases": str(path.parent / "cases")},
        }
        for path in map(MODELS.joinpath, PUBLIC_MODELS)
    ]
    (folder / "all.json").write_text(json.dumps({"xla": "none", "models": entries}))
    cellmill("convert", folder / "all.json")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CELLMILL_CACHE"] = f"{scratch}/cache"
        for part in (back_ends, checkpoints, host_functions, tables, server, public_models):
            part(Path(scratch))
        web_to_s3(Path(scratch), sys.argv[1])

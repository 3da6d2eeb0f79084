"""External data, large weights, and files that are damaged, cyclic or absurd."""

import re

import numpy as np
import onnx
import pytest
from assertions import allocating_less_than
from commands import invoke
from flat_models import convert_model
from onnx_models import Converted, floats, model, save
from shared_data import ROOT

from cellmill.base.errors import ModelError
from cellmill.frontends.onnx.table import NEWEST_OPSET, TABLE
from cellmill.runtime import load

DENSE, W = "g (float[n, 80] x) => (float[n, 70] y) { y = MatMul(x, w) }", floats(80, 70)
ONE = "g (float[n] x) => (float[n] y)"
ENDLESS = """g (float[n] x) => (float[n] y) {
    count = Constant<value_int = 1000000000000>()
    y = Loop<body = step (int64 i, bool on, float[n] h) => (bool on, float[n] next) {
        next = Neg(h)
    }>(COUNT, "", x)
}"""


def external(proto, location, dims=W.shape, **place):
    weights = proto.graph.initializer.add(name="w", data_type=1, dims=dims, data_location=1)
    for key, value in {"location": location, **place}.items():
        weights.external_data.add(key=key, value=str(value))
    return proto


def refusal(path):
    return invoke("convert", path, "--output", path.parent / "out", code=3).stderr


def test_external_data_is_read_at_its_offset(tmp_path):
    path = save(external(model(DENSE), "data/w", offset=3), tmp_path / "model.onnx")
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "w").write_bytes(b"abc" + W.tobytes())
    np.testing.assert_allclose(Converted(path).run({"x": np.eye(80, dtype="f")})["y"], W)
    (tmp_path / "data" / "w").write_bytes(W.tobytes())
    with pytest.raises(ModelError, match="is cut short"):
        Converted(path)


@pytest.mark.parametrize("location", ["../w", "a/../../w", "..\\w", "{}/w", "link", "up/w"])
def test_external_data_outside_the_folder_is_refused(tmp_path, location):
    (tmp_path / "w").write_bytes(W.tobytes())
    path = save(external(model(DENSE), location.format(tmp_path)), tmp_path / "m" / "model.onnx")
    (path.parent / "link").symlink_to(tmp_path / "w")
    (path.parent / "up").symlink_to(tmp_path)
    assert "outside its" in refusal(path)


@pytest.mark.exhaustive
def test_weights_beyond_2_gb(tmp_path, out):
    rows, text = 2**21 + 1000, "g (int64[n] ids) => (float[n, 256] y) { y = Gather(w, ids) }"
    path = save(external(model(text), "w", (rows, 256)), tmp_path / "m" / "model.onnx")
    table = np.memmap(path.parent / "w", "f", "w+", shape=(rows, 256))
    table[[0, -1]] = floats(2, 256)
    with allocating_less_than(200 << 20):
        result = convert_model(path, out)
    assert result["verified"]["original"].startswith("matches ONNX Runtime")
    np.testing.assert_array_equal(load(out).run({"ids": [0, rows - 1]})["y"], floats(2, 256))


def doubling(count):
    """Functions of which each calls the next twice."""
    head = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'
    text = f"{ONE} {{ y = local.f0(x) }} {head} f{count} (x) => (y) {{ y = Neg(x) }}"
    for n in range(count):
        text += f"{head} f{n} (x) => (y) {{ h = local.f{n + 1}(x) y = local.f{n + 1}(h) }}"
    return text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{ONE} {{ a = Add(x, y) y = Neg(a) }}", "has a cycle"),
        (f"{ONE} {{ y = Neg(x) y = Abs(x) }}", "two nodes give"),
        (f"{ONE} {{ y = Neg(z) }}", "nothing gives the tensor 'z'"),
        (f"{ONE} {{ y = Neg(x, x) }}", "cannot have 2 inputs"),
        (f"{ONE} {{ y = Neg<axis = 1>(x) }}", "has no attribute 'axis'"),
        (f"{ONE} {{ y = Concat<axis = 4>(x, x) }}", "axis 4 is out of range"),
        (f"{ONE} {{ y = Cast<to = 7>(x) }}", "is declared as float32"),
        ("g (float[65536, 65536] x) => (float y) { y = Neg(x) }", "is too large"),
        (f"{ONE} {{ s = Constant<value_ints = [9999999999]>() y = Expand(x, s) }}", "is too large"),
        (ENDLESS.replace("COUNT", '""'), "does not end"),
        (ENDLESS.replace("COUNT", "count"), "does not end"),
        (doubling(1).replace("Neg", "local.f0"), "calls itself"),
        (doubling(40), "more than 500,000 nodes"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_graph_that_cannot_be_is_refused(tmp_path, text, message):
    assert message in refusal(save(model(text), tmp_path / "model.onnx"))


def test_a_tensor_cannot_claim_more_than_it_holds(tmp_path):
    for dims, message in (((80, 71), "needs 22,720 bytes"), ((80, 2**40), "impossible shape")):
        proto = model(DENSE, w=W)
        proto.graph.initializer[0].dims[:] = dims
        assert message in refusal(save(proto, tmp_path / "model.onnx"))


def test_all_unsupported_ops_are_listed_at_once(tmp_path):
    text = f"{ONE} {{ a = local.Snake(x) b = Multinomial(a) y = Mod<fmod = 2>(b, b) }}"
    message = refusal(save(model(text), tmp_path / "model.onnx"))
    assert all(part in message for part in ("local.Snake", "Multinomial", "fmod = 2"))


@pytest.mark.exhaustive
def test_a_damaged_file_is_refused_or_converts(tmp_path):
    text = """g (float[n, 2, 4] x) => (float[n, 3] y) {
        c = Conv<pads = [1, 1]>(x, k)
        t = Transpose<perm = [0, 2, 1]>(c)
        r = Reshape(t, shape)
        y = Gemm<transB = 1>(r, w)
    }"""
    proto = model(text, k=floats(1, 2, 3), shape=[-1, 4], w=floats(3, 4))
    data, path, refused = proto.SerializeToString(), tmp_path / "model.onnx", 0
    for place in range(len(data)):
        changed = (
            data[:place] + bytes([data[place] ^ bit]) + data[place + 1 :] for bit in (2, 128)
        )
        for damaged in (data[:place], *changed):
            path.write_bytes(damaged)
            try:
                Converted(path)
            except ModelError:
                refused += 1
    assert refused > len(data)


@pytest.mark.parametrize(("opset", "message"), [(5, "older than 7"), (999, "is newer than")])
def test_an_opset_out_of_range_is_refused(opset, message):
    with pytest.raises(ModelError, match=message):
        Converted(model(f"{ONE} {{ y = Add(x, x) }}", opset))


def test_a_file_is_known_by_its_bytes_whatever_its_name(tmp_path):
    onnx.save(model(DENSE, w=W), tmp_path / "net.bin")
    assert "ONNX model" in invoke("inspect", tmp_path / "net.bin").stdout


def test_the_manual_lists_the_refused_ops():
    refused = {
        schema.name
        for schema in onnx.defs.get_all_schemas()
        if not (schema.has_function or schema.has_context_dependent_function)
        and not TABLE.get(f"{schema.domain}.{schema.name}".lstrip("."))
        and (schema.domain or schema.since_version <= NEWEST_OPSET)
    }
    rows = re.findall(r"(?m)^\| `ai\.onnx.*?` \|(.*)", (ROOT / "docs" / "onnx.md").read_text())
    assert set(re.findall(r"\w+", " ".join(rows))) == refused

"""`cellmill run` on tables, and `Model.run` on a DataFrame."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from commands import invoke
from flat_models import FlatModel, bundle_of, dense_bundle, dense_formula, dense_weights
from shared_data import ZOO, needs_shared, read_case

from cellmill.formats import encode_tensor
from cellmill.protos.example_pb2 import Example
from cellmill.runtime import InputError, load
from cellmill.runtime.tables import reading
from cellmill.runtime.tables.writing import write_arrays

X = (np.arange(30).reshape(5, 6) - 11) / 8
IDS = ["007", "008", "=1+1", "a,b", "2026-01-02"]
Y = dense_formula(dense_weights(), X)
FRAME = pd.DataFrame({"id": IDS, **dict(zip("abcdef", X.T, strict=True))})
CLEAN = FRAME.to_csv(index=False)
EUROPEAN = FRAME.to_csv(index=False, sep=";", decimal=",")


def run(bundle, folder, content, *flags, source="in.csv", target="out.csv", code=0):
    if content is not None:
        (folder / source).write_bytes(content if isinstance(content, bytes) else content.encode())
    done = invoke(
        "run", bundle, "--input", folder / source, "--output", folder / target, *flags, code=code
    )
    if code:
        assert not (folder / target).exists() and not list(folder.glob(".cellmill*"))
        return done.stderr
    if target.endswith(".csv"):
        with (folder / target).open(newline="") as file:
            return list(csv.reader(file))
    return folder / target


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        FRAME.to_csv(),
        FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
        FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\n,,,,,,\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",0.", ", 0.").rstrip(),
        f"Customers, by month\n\n{CLEAN}",
        f"Customers;;;;;;\n;;;;;;\n{EUROPEAN}",
        f"sep=;\n{EUROPEAN}",
    ],
)
def test_csv_as_people_save_it(bundle, tmp_path, content):
    header, *rows = run(bundle, tmp_path, content, "--keep", "ID")
    assert header == ["id", *(f"y_{i}" for i in range(20))]
    assert [row[0] for row in rows] == IDS
    np.testing.assert_allclose(np.float64([row[1:] for row in rows]), Y, atol=1e-5)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("0.25", "x"), "row 4, column 'b': 'x' is not a number"),
        (
            "Title\n\n" + CLEAN.replace("\n", "\n \n").replace("0.875", ""),
            "row 11, column 'a': is empty",
        ),
        (CLEAN.replace("0.25", "0,25"), "row 3 has 8 cells, and the header has 7"),
        (EUROPEAN.replace("0,25", "1.234"), "row 4, column 'b': '1.234' is unclear"),
        (FRAME.assign(g=1).to_csv(), "7 other numeric columns where that input takes 6"),
        (FRAME.iloc[:, 1:].to_csv(index=False, header=False), "row 1 holds numbers"),
        (CLEAN.replace("id", "né").encode("cp1252"), "UTF-8"),
        (CLEAN.replace("a,b,c,d,e,f", "x1,x10,x2,x3,x4,x5"), "out of order"),
        (FRAME.assign(f="(1)").to_csv(), "nor do 'f' (which begins '(1)')"),
        ("", "is empty"),
    ],
)
def test_a_fault_names_its_place_and_writes_nothing(bundle, tmp_path, content, cause):
    flags = [] if "numeric" in cause or "numbers" in cause else ["--keep", "id"]
    if "numeric" in cause:
        content = content.replace("007", "x").replace("008", "y")
    assert cause in run(bundle, tmp_path, content, *flags, code=2)


@pytest.mark.parametrize("source", ["in.csv", "in.parquet", "in.jsonl", "in.npz"])
@pytest.mark.parametrize("target", ["out.csv", "out.parquet", "out.jsonl", "out.npz"])
def test_any_format_to_any_other(bundle, tmp_path, source, target, monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_BYTES", 100)  # several batches
    lists = pd.DataFrame({"id": IDS, "x": X.tolist()})
    FRAME.to_csv(tmp_path / "in.csv", index=False)
    lists.to_parquet(tmp_path / "in.parquet")
    lists.to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    np.savez(tmp_path / "in.npz", x=X, id=IDS)
    written, ids = run(bundle, tmp_path, None, "--keep", "id", source=source, target=target), IDS
    if target == "out.csv":
        found = {"id": [row[0] for row in written[1:]], "y": [row[1:] for row in written[1:]]}
        ids = [f"'{x}" if x[0] == "=" and source != "in.csv" else x for x in IDS]
    elif target == "out.npz":
        found = {**np.load(written)}
        found["id"] = found["id"].astype(str)
    elif target == "out.jsonl":
        found = pd.DataFrame(map(json.loads, written.read_text().splitlines()))
    else:
        found = pd.read_parquet(written)
    assert list(found["id"]) == ids
    np.testing.assert_allclose(np.float64(list(found["y"])), Y, atol=1e-5)


def test_json_lines_has_null_for_what_json_lacks(tmp_path):
    scores = np.float32([[0.1, np.nan], [-np.inf, 2]])
    write_arrays(tmp_path / "out.jsonl", {"id": np.array(["NaN", "é"]), "y": scores})
    assert (tmp_path / "out.jsonl").read_text().splitlines() == [
        '{"id": "NaN", "y": [0.1, null]}',
        '{"id": "é", "y": [null, 2.0]}',
    ]


def test_a_header_alone_gives_a_header(bundle, tmp_path):
    (header,) = run(bundle, tmp_path, "id,a,b,c,d,e,f\n", "--keep", "id")
    assert len(header) == 21


@pytest.mark.parametrize("batch", [1, 2])
def test_a_fixed_batch_size_takes_any_number_of_rows(tmp_path, batch):
    model = load(dense_bundle(tmp_path, dense_weights(), batch=batch))
    np.testing.assert_allclose(model.run(FRAME)["y"], Y, atol=1e-5)


def test_columns_match_inputs_by_name(tmp_path):
    model = FlatModel()
    price, pair = model.input("price", [None, 1]), model.input("pair", [None, 2])
    model.signature(["price", "pair"], {"gap": model.math("Sub", pair, price), "same": price})
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    rows = run(bundle, tmp_path, "pair_1,other,PRICE ,pair_0\n5,9,1,3\n")
    assert dict(zip(*rows, strict=True)) == {"gap_0": "2", "gap_1": "4", "same": "1"}
    assert "no columns for the inputs" in run(
        bundle, tmp_path, "a,b\n1,2\n", target="no.csv", code=2
    )
    with pytest.raises(InputError, match="row 1, column 'pair': has 1 values"):
        load(bundle).run(pd.DataFrame({"price": [1, 2], "pair": [[1, 2], [3]]}))


def test_the_gates_data_runs_too(bundle, tmp_path):
    np.savez(tmp_path / "in.npz", **{"in/x": X, "labels": np.arange(5)})
    written = run(bundle, tmp_path, None, source="in.npz", target="out.npz")
    np.testing.assert_allclose(np.load(written)["y"], Y, atol=1e-5)


@pytest.mark.parametrize("source", ["in.csv", "in.json", "in.xlsx", "in"])
@pytest.mark.parametrize("target", ["out.txt", "out.json", "out.xlsx", "out"])
def test_an_npz_file_may_have_any_name(bundle, tmp_path, source, target):
    with (tmp_path / source).open("wb") as file:
        np.savez(file, x=X)
    written = run(bundle, tmp_path, None, source=source, target=target)
    np.testing.assert_allclose(np.load(written)["y"], Y, atol=1e-5)


@pytest.mark.parametrize("side", [{"source": "in.xlsx"}, {"target": "out.xlsx"}])
def test_a_spreadsheet_is_no_table(bundle, tmp_path, side):
    assert "Use CSV" in run(bundle, tmp_path, CLEAN, code=2, **side)


def test_a_table_is_not_scored_into_itself_or_an_unknown_format(bundle, tmp_path):
    assert "end the name in .csv" in run(bundle, tmp_path, CLEAN, target="-", code=2)
    invoke("run", bundle, "--input", tmp_path / "in.csv", "--output", tmp_path / "in.csv", code=2)
    assert (tmp_path / "in.csv").read_text() == CLEAN


def test_a_line_that_is_not_json_is_named(bundle, tmp_path):
    lines = '{"x": [1]}\n\n{"x": [1],}\n'
    assert "row 3" in run(bundle, tmp_path, lines, source="in.jsonl", code=2)


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_progress_grows_with_each_batch(tmp_path, name, monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_BYTES", 400)
    frame, shares = pd.concat([FRAME] * 20), []
    (frame.to_csv if name == "in.csv" else frame.to_parquet)(tmp_path / name, index=False)
    list(reading.read_rows(tmp_path / name, shares.append))
    assert shares == sorted(shares) and shares[0] < 0.5 and shares[-1] == 1


def test_a_case_of_a_model_with_no_inputs_runs(tmp_path):
    model = FlatModel()
    model.signature([], {"y": model.math("Neg", model.variable("w", np.float32([1, 2])))})
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    np.savez(tmp_path / "in.npz", **{"out/y": [-1, -2]})
    written = run(bundle, tmp_path, None, source="in.npz", target="out.npz")
    assert np.load(written)["y"].tolist() == [-1, -2]


def test_a_key_that_first_appears_late_in_json_lines_is_fed(tmp_path, monkeypatch):
    model = FlatModel()
    x, shift = model.input("x", [None]), model.input("shift", [None])
    model.signature([x, shift], {"y": model.math("Add", x, shift)})
    model.meta.signature_def["serving_default"].defaults["shift"].ParseFromString(
        encode_tensor(np.float32([0]))
    )
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    monkeypatch.setattr(reading, "_BATCH_BYTES", 1)
    lines = '{"x": 1}\n{"x": 1, "shift": 5}\n'
    written = run(bundle, tmp_path, lines, source="in.jsonl", target="out.npz")
    assert np.load(written)["y"].tolist() == [1, 6]


@needs_shared
def test_example_records_are_built_from_the_row(tmp_path):
    case = min((ZOO / "tfx_penguins" / "cases").glob("serving_default.*"))
    inputs, expected = read_case(case)
    records = [Example.FromString(each).features.feature for each in inputs["examples"]]
    rows = [
        {key: getattr(x, x.WhichOneof("kind")).value[0] for key, x in r.items()} for r in records
    ]
    bundle = bundle_of(ZOO / "tfx_penguins" / "model", tmp_path / "out")
    written = run(bundle, tmp_path, pd.DataFrame(rows).to_csv(index=False), target="out.npz")
    for name, wanted in expected.items():
        np.testing.assert_allclose(np.load(written)[name], wanted, atol=1e-4)

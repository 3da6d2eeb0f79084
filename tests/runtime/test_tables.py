"""`cellmill run` on tables, and `Model.run` on a DataFrame."""

import csv
import gzip
import json
import os
import shlex
import sys

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from commands import invoke
from flat_models import FlatModel, bundle_of, dense_formula, dense_model, dense_weights
from shared_data import SHARED, ZOO, needs_shared, read_case

from cellmill.base.errors import InputError
from cellmill.formats import encode_tensor
from cellmill.protos.example_pb2 import Example
from cellmill.runtime import load
from cellmill.runtime.places import Part
from cellmill.runtime.tables import csv_files, reading
from cellmill.runtime.tables.writing import write_arrays

X = (np.arange(30).reshape(5, 6) - 11) / 8
IDS = ["007", "008", "=1+1", "a,b", "2026-01-02"]
INERT_IDS = [f"'{x}" if x[0] == "=" else x for x in IDS]
Y = dense_formula(dense_weights(), X)
FRAME = pd.DataFrame({"id": IDS, **dict(zip("abcdef", X.T, strict=True))})
CLEAN = FRAME.to_csv(index=False)
EUROPEAN = FRAME.to_csv(index=False, sep=";", decimal=",")


NAMED = {"columns": {"x": list("abcdef")}}
NIGHTLY = SHARED / "models" / "hard" / "nightly"


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    """The dense model, with names for the columns of its input."""
    folder = tmp_path_factory.mktemp("named")
    return bundle_of(dense_model(folder / "model", dense_weights()), folder / "out", source=NAMED)


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """Gives back a float, an integer and a text, so that a test sees what was fed."""
    folder, model = tmp_path_factory.mktemp("echo"), FlatModel()
    (
        model.input("x", [None]),
        model.input("n", [None], np.int64),
        model.input("s", [None], np.bytes_),
    )
    is_gap = model.math("IsNan", "x")
    filled = model.math("SelectV2", is_gap, model.constant(np.float32(-1)), "x")
    whole = model.op("Identity", "n", T=np.int64)
    model.signature(
        ["x", "n", "s"], {"X": filled, "N": whole, "S": model.op("Identity", "s", T=np.bytes_)}
    )
    outputs = model.meta.signature_def["serving_default"].outputs
    outputs["N"].dtype, outputs["S"].dtype = 9, 7
    return bundle_of(model.save(folder / "model"), folder / "out")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(reading, "_BATCH_BYTES", 100)
    monkeypatch.setattr(csv_files, "_HEAD_LINES", 4)


def cells_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def run(bundle, folder, content, *flags, source="in.csv", target="out.csv", code=0):
    if content is not None:
        (folder / source).write_bytes(content if isinstance(content, bytes) else content.encode())
    done = invoke(
        "run", bundle, "--input", folder / source, "--output", folder / target, *flags, code=code
    )
    if code:
        assert not (folder / target).exists() and not list(folder.glob(".cellmill*"))
        return done.stderr
    return cells_of(folder / target) if target.endswith(".csv") else folder / target


def fed(echo, folder, content, *flags, **names):
    """The rows as the model got them."""
    path = run(echo, folder, content, *flags, target="out.jsonl", **names)
    return [(r["X"], r["N"], r["S"]) for r in map(json.loads, path.read_bytes().splitlines())]


def assert_scores(rows, expected=Y):
    np.testing.assert_allclose(np.float64([row[-20:] for row in rows]), expected, atol=1e-5)


@pytest.mark.parametrize("in_pieces", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        FRAME.to_csv(),
        FRAME.set_index([[1] * 5, [2] * 5]).to_csv(),  # two columns have no name
        FRAME.iloc[:, ::-1].assign(label=1, g=2).to_csv(),
        FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
        FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
        FRAME.assign(note="x" * 200_000).to_csv(index=False),
        FRAME.assign(note='two\n"lines"').to_csv(index=False),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n  \n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", ",\n").replace("f,", "f"),
        CLEAN.replace("\n", ",,\n").replace(
            "0.875,1.0,1.125,1.25,1.375,1.5,,", "0.875,1.0,1.125,1.25,1.375,1.5,see,me"
        ),
        CLEAN.replace(",0.", ", 0.").rstrip(),
        f"Customers, by month\n\n{CLEAN}",
        f"Customers;;;;;;\n;;;;;;\n{EUROPEAN}",
        f"sep=;\n{EUROPEAN}",
    ],
    ids=range(19),
)
def test_csv_as_people_save_it(named, tmp_path, content, in_pieces, request):
    if in_pieces:
        request.getfixturevalue("small_batches")
    header, *rows = run(named, tmp_path, content, "--keep", "ID")
    assert header == ["id", *(f"y_{i}" for i in range(20))]
    assert [row[0] for row in rows] == INERT_IDS
    assert_scores(rows)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace(",0.25", ",x"), "row 4, column 'b': 'x' is not a number"),
        (
            "Title\n\n" + CLEAN.replace("\n", "\n \n").replace(",0.875", ","),
            "row 11: scores NaN in 'y', and has no value for 'a'",
        ),
        (CLEAN.replace("\n008", "\n,,,,,,\n008"), "row 3: scores NaN"),
        (CLEAN.replace("\n008", "\n,\n008"), "row 3: scores NaN"),
        (CLEAN.replace("0.25", "0,25"), "row 3: has 8 cells, and the header has 7"),
        (CLEAN.replace("008", '"008'), "row 3: has a stray quote"),
        (EUROPEAN.replace(";0,25", ";1.234"), "row 4, column 'b': '1.234' is unclear"),
        (FRAME.assign(label=1).drop(columns="c").to_csv(), "has no column 'c'"),
        (FRAME.iloc[:, 1:].to_csv(index=False, header=False), "first row holds numbers"),
        ("".join(sorted(CLEAN.splitlines(True))), "row 1 above it may be data"),
        (FRAME.assign(g=1).to_csv().replace(",g", ",a"), "2 columns named 'a'"),
        (CLEAN.replace("id", "né").encode("cp1252"), "--encoding"),
        (CLEAN + "Total," + ",".join(map(str, X.sum(0))), "row 7: holds the totals"),
        ("", "is empty"),
    ],
    ids=range(14),
)
def test_a_fault_names_its_place_and_writes_nothing(named, tmp_path, content, cause):
    assert cause in run(named, tmp_path, content, code=2)


def test_a_row_is_no_total_by_its_name_alone(named, tmp_path):
    assert len(run(named, tmp_path, CLEAN + "Total" + ",0.1" * 6)) == 7


def test_a_space_in_a_name_stands_for_an_underscore(bundle, tmp_path):
    frame = pd.DataFrame(X, columns=[f"X {at}" for at in range(6)])
    assert_scores(run(bundle, tmp_path, frame.iloc[:, ::-1].to_csv())[1:])


def test_only_numeric_columns_of_parquet_are_offered(bundle, tmp_path):
    FRAME.rename(columns={"id": "name"}).to_parquet(tmp_path / "in.parquet")
    assert "--columns a,b,c,d,e,f\n" in run(bundle, tmp_path, None, source="in.parquet", code=2)


def test_a_single_column_loses_only_its_empty_lines(tmp_path):
    model = FlatModel()
    model.signature([model.input("x", [None])], {"y": model.math("Neg", "x")})
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    rows = run(bundle, tmp_path, 'x\n1\n\n \n""\n2,5\n', "--rejects", tmp_path / "bad.csv")
    assert rows == [["y"], ["-1"], [""], [""], ["-2.5"]]


def test_without_pyarrow_the_error_names_the_extra(bundle, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for name in [name for name in sys.modules if name.startswith("cellmill.runtime.tables")]:
        monkeypatch.delitem(sys.modules, name)
    assert "cellmill[tables]" in run(bundle, tmp_path, CLEAN, code=2)


def test_columns_are_never_guessed_and_the_error_has_the_flag(bundle, tmp_path):
    frame = FRAME.rename(columns={"a": "it's, a"}).assign(id=range(5), label=1)
    error = run(bundle, tmp_path, frame.to_csv(), code=2)
    (offer,) = [shlex.split(line) for line in error.splitlines() if "--columns" in line]
    assert_scores(run(bundle, tmp_path, frame.iloc[:, ::-1].to_csv(), *offer)[1:])
    with pytest.raises(InputError, match=r"columns=\['a', 'b', 'c', 'd', 'e', 'f'\]"):
        load(bundle).run(FRAME)
    for columns in (list("abcdef"), {"x": list("abcdef")}):
        assert_scores(load(bundle).run(FRAME.iloc[:, ::-1], columns=columns)["y"])


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ("a,b,c", "names 3 columns"),
        ("a,a,c,d,e,f", "'a' twice"),
        ("x=b,a,c,d,e,f", "in another order"),
        ("b,a,c,d,e,id", "in another order"),
        ("a,b,c,d,e,z", "no column 'z'"),
    ],
)
def test_a_wrong_list_of_columns_is_refused(named, tmp_path, columns, cause):
    assert cause in run(named, tmp_path, CLEAN, "--columns", columns, code=2)


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("x,n,s\n,1,\nNA,2,NA\nnull,3,null\n", [], [(-1, 1, ""), (-1, 2, "NA"), (-1, 3, "null")]),
        ('x, n, s\n1, 2, a b\n3, 4, "c, d"\n', [], [(1, 2, "a b"), (3, 4, "c, d")]),
        ("x,n,s\n1, 2, a\n3, 4, b\n", [], [(1, 2, "a"), (3, 4, "b")]),
        ("s   | x | n\nab  | 1 | 2\n", [], [(1, 2, "ab")]),
        ('x,n,s\n1,2," a"\n1,2,5" disk\n', [], [(1, 2, " a"), (1, 2, '5" disk')]),
        ("x;n;s\n1.032,5;1 032;a\n0,5;1.000.000;b\n", [], [(1032.5, 1032, "a"), (0.5, 10**6, "b")]),
        (
            'x,n,s\n1,2,"5\\", \\\\ \\"a\\""\n1,2,"C:\\"\n1,2,a\\b\n',  # as Spark escapes, and not
            [],
            [(1, 2, '5", \\ "a"'), (1, 2, "C:\\"), (1, 2, "a\\b")],
        ),
        ("x;n;s\n1.032;1;a\n0.5;2;b\n", [], [(1.032, 1, "a"), (0.5, 2, "b")]),
        ("x,n,s\n+1E2,9007199254740993,007\n−2,3.0,\n", [], [(100, 2**53 + 1, "007"), (-2, 3, "")]),
        (
            "x~n~s\n1~2~é\n".encode("cp1252"),
            ["--encoding", "cp1252", "--separator", "~"],
            [(1, 2, "é")],
        ),
    ],
)
def test_cells_are_read_as_meant(echo, tmp_path, content, flags, expected):
    assert fed(echo, tmp_path, content, *flags) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("x;n;s\n987;1;a\n1.032;1;a", "row 3, column 'x': '1.032' is unclear"),
        ("x;n;s\n1;1.000;a", "'1.000' is unclear"),
        ("x;n;s\n987;1;a\n1,032;1;a", "'1,032' is unclear"),
        ("x\tn\ts\n987\t1\ta\n1.032\t1\ta", "'1.032' is unclear"),
        ('x,n,s\n"1,032",1,a', "'1,032' is unclear"),
        ("x,n,s\n1,,a", "row 2, column 'n': is empty"),
        ("x,n,s\n1,1.5,a", "does not fit int64"),
        ("x,n,s\n1,1.23457E+15,a", "does not fit int64"),
        ("x,n,s\n1,9223372036854775808,a", "does not fit int64"),
        ("x,n,s\n1e39,1,a", "does not fit float32"),
        ("id,n,s\n1,1,a", "has no column 'x'"),
        ('x,n,s\n1,1,"so\n2,2,b\n3,3,"c" said\n', "row 2: has a stray quote"),
    ],
)
def test_a_cell_that_could_be_misread_is_refused(echo, tmp_path, content, cause):
    assert cause in run(echo, tmp_path, content, code=2)


def test_gaps_are_alike_in_every_format(echo, tmp_path):
    frame = pd.DataFrame({"x": [None, 2], "n": [1, 2], "s": ["NA", None], "other": [[1], "a"]})
    expected = [(-1, 1, "NA"), (2, 2, "")]
    frame.drop(columns="other").to_parquet(tmp_path / "in.parquet")
    assert fed(echo, tmp_path, None, source="in.parquet") == expected
    lines = '{"n": 1, "s": "NA", "other": {"a": 1}}\n{"x": "2", "n": 2, "s": null, "other": [1]}'
    assert fed(echo, tmp_path, lines, source="in.jsonl") == expected
    views = pa.table({"x": [None, 2], "n": [1, 2], "s": pa.array(["NA", None], pa.string_view())})
    for each in (frame, frame.convert_dtypes(), frame.astype({"s": "category"}), views):
        found = load(echo).run(each)
        assert (found["X"].tolist(), found["S"].tolist()) == ([-1, 2], [b"NA", b""])


@pytest.mark.parametrize("target", ["out.csv", "out.parquet", "out.jsonl"])
def test_rejected_rows_keep_their_place(named, tmp_path, target, small_batches):
    content = CLEAN.replace("0.125,0.25", "0.125,x").replace("\n008", "\n009,1\n,,,,,,\n008")
    flags = ["--keep", "id", "--rejects", tmp_path / "bad.csv"]
    written = run(named, tmp_path, content, *flags, target=target)
    if target == "out.csv":
        scores = [row[1:] if any(row[1:]) else None for row in written[1:]]
    elif target == "out.jsonl":
        scores = [json.loads(line)["y"] for line in written.read_text().splitlines()]
    else:
        scores = list(pd.read_parquet(written)["y"])
    assert [at for at, row in enumerate(scores) if row is None] == [1, 2, 4]
    assert_scores([row for row in scores if row is not None], Y[[0, 1, 3, 4]])
    header, *rejects = cells_of(tmp_path / "bad.csv")
    assert header == [*FRAME, "file", "row", "reason"]
    assert [(row[0], row[-2]) for row in rejects] == [("009", "3"), ("", "4"), ("'=1+1", "6")]
    assert "has 2 cells" in rejects[0][-1] and "'x' is not a number" in rejects[2][-1]
    run(named, tmp_path, CLEAN, *flags)
    assert cells_of(tmp_path / "bad.csv") == [header]
    assert "no row can" in run(named, tmp_path, "id,a,b,c,d,e,f\n1", *flags, target="x.csv", code=2)


def test_a_row_that_the_model_refuses_is_found(tmp_path):
    model = FlatModel()
    table, ids = model.variable("w", np.float32([5, 6])), model.input("k", [None], np.int64)
    axis = model.constant(np.int32(0))
    found = model.op(
        "GatherV2", table, ids, axis, Tparams=np.float32, Tindices=np.int64, Taxis=np.int32
    )
    model.signature([ids], {"y": found})
    bundle, content = bundle_of(model.save(tmp_path / "m"), tmp_path / "o"), "k\n0\n7\n1\n"
    assert "row 3: the model refuses it" in run(bundle, tmp_path, content, code=2)
    rows = run(bundle, tmp_path, content, "--rejects", tmp_path / "bad.jsonl")
    assert rows == [["y"], ["5"], [""], ["6"]]


@pytest.mark.parametrize("ids", [[2**63 + 1, 2], [2**64 + 1, -2], [2**53 + 1, None]])
def test_large_ids_are_kept_exactly(named, tmp_path, ids):
    lines = "".join(json.dumps({"id": each, "x": X[0].tolist()}) + "\n" for each in ids)
    flags = {"source": "in.jsonl", "target": "out.jsonl"}
    written = run(named, tmp_path, lines, "--keep", "id", **flags).read_text()
    assert [json.loads(line)["id"] for line in written.splitlines()] == ids
    assert run(named, tmp_path, None, "--keep", "id", source="in.jsonl")[1][0] == str(ids[0])


def test_kept_text_is_no_formula(echo, tmp_path):
    texts = ['=HYPERLINK("x")', "@A1", "-E1", "+1-2", " =1", "-3.5", "-"]
    content = pd.DataFrame({"x": 1, "n": 1, "s": "a", "=k": texts}).to_csv()
    found = [row[0] for row in run(echo, tmp_path, content, "--keep", "=k")]
    assert found == [f"'{text}" for text in ["=k", *texts[:5]]] + texts[5:]


@pytest.mark.parametrize(("op", "batch"), [("Mean", None), ("Max", None), ("Mean", 4)])
def test_rows_that_affect_each_other_are_refused(tmp_path, op, batch):
    model = FlatModel()
    x, axis = model.input("x", [batch]), model.constant(np.int32(0))
    model.signature([x], {"y": model.math("Sub", x, model.op(op, x, axis, T=np.float32))})
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    frame = pd.DataFrame({"x": np.repeat([1, 2], 1024)})
    assert "rows affect each other" in run(bundle, tmp_path, frame.to_csv(), code=2)
    with pytest.raises(InputError, match="rows affect each other"):
        load(bundle).run(frame)


def test_a_mixing_that_shows_in_one_row_only_is_refused(tmp_path):
    model = FlatModel()
    x, axis = model.input("x", [None]), model.constant(np.int32(0))
    above = model.math("Sub", x, model.op("Mean", x, axis, T=np.float32))
    outlier = model.math("Relu", model.math("Sub", above, model.constant(np.float32(5))))
    model.signature([x], {"y": outlier})
    loaded = load(bundle_of(model.save(tmp_path / "model"), tmp_path / "out"))
    with pytest.raises(InputError, match="rows affect each other"):
        loaded.run(pd.DataFrame({"x": np.where(np.arange(100) == 17, 50, 0)}))


@pytest.mark.parametrize("kind", ["snappy.parquet", "csv.gz", "json"])
def test_a_folder_of_parts_as_spark_writes_it(named, tmp_path, kind):
    for at in range(5):
        folder = tmp_path / "in" / f"k={at * 4}%2F"
        folder.mkdir(parents=True)
        part, path = FRAME.iloc[at : at + 1, :: -1 if at % 2 else 1], folder / f"part-0.{kind}"
        write = {"s": part.to_parquet, "c": part.to_csv}.get(kind[0])
        write(path) if write else part.to_json(path, orient="records", lines=True)
        (folder / f".part-0.{kind}.crc").write_text("crc")
    (tmp_path / "in" / "_SUCCESS").touch()
    _, *rows = run(named, tmp_path, None, "--keep", "k", source="in")
    assert [row[0] for row in rows] == ["0/", "4/", "8/", "12/", "16/"]
    assert_scores(rows)
    if kind == "csv.gz":
        flags = ["--keep", "k", "--workers", "2"]
        written = run(named, tmp_path, None, *flags, source="in", target="two.csv.gz")
        assert gzip.decompress(written.read_bytes()) == (tmp_path / "out.csv").read_bytes()
        path.write_bytes(path.read_bytes()[:-12])
        assert "k=16%2F" in run(named, tmp_path, None, *flags, source="in", target="x.csv", code=2)


@pytest.mark.parametrize(
    ("other", "cause", "code"),
    [
        ("_temporary/0/part-1.csv", "still being written", 4),
        ("_delta_log/0.json", "Delta", 2),
        ("000001_0", "only tables of one format", 2),
    ],
)
def test_a_folder_that_would_give_other_rows_is_refused(named, tmp_path, other, cause, code):
    for name in ("part-0.csv", other):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(CLEAN)
    assert cause in run(named, tmp_path, None, source="in", code=code)


def test_urls_on_both_sides(named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store, home = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe({f"{home}/in/{at}.csv": FRAME[at : at + 1].to_csv().encode() for at in range(5)})
    done = invoke("run", named, "--input", f"{home}/in/", "--output", f"{home}/out.parquet")
    assert "5 rows, scored by version 1" in done.stderr and not list(tmp_path.iterdir())
    assert_scores(pd.read_parquet(f"{home}/out.parquet")["y"])
    invoke("run", named, "--input", f"{home}/in", "--output", f"{home}/in/out.csv", code=2)
    store.pipe(f"{home}/in/9.csv", b"a\n1")
    invoke("run", named, "--input", f"{home}/in", "--output", f"{home}/no.csv", code=2)
    assert not store.exists(f"{home}/no.csv")


@needs_shared
def test_unknown_categories_are_counted_and_spaces_make_none(tmp_path):
    bundle = bundle_of(NIGHTLY / "better.keras", tmp_path / "out")
    text = (NIGHTLY / "holdout.csv").read_text(encoding="utf-8")
    clean = run(bundle, tmp_path, text)
    assert run(bundle, tmp_path, text.replace(",", ", ")) == clean
    with pytest.raises(InputError, match="'zip' holds integers"):
        load(bundle).run(pd.read_csv(NIGHTLY / "holdout.csv"))
    assert run(bundle, tmp_path, text.replace("Zürich", " Zu\u0308rich ")) == clean
    (tmp_path / "in.csv").write_text(text.replace("Zürich", "ZÜRICH", 3).replace(",NA,", ",Oz,", 7))
    done = invoke("run", bundle, "--input", tmp_path / "in.csv", "--output", tmp_path / "o.csv")
    assert "'region' has an unknown category in 10 rows (5.0%); 3 are a known one" in done.stderr
    (tmp_path / "in.csv").write_text(text.replace(" shape", "\xa0shape", 2))
    done = invoke("run", bundle, "--input", tmp_path / "in.csv", "--output", tmp_path / "o.csv")
    assert "'note' has a no-break space" in done.stderr


@pytest.mark.parametrize("source", ["in.csv", "in.parquet", "in.jsonl", "in.npz"])
@pytest.mark.parametrize("target", ["out.csv", "out.parquet", "out.jsonl", "out.npz"])
def test_any_format_to_any_other(named, tmp_path, source, target, small_batches):
    lists = pd.DataFrame({"id": IDS, "x": X.tolist()})
    FRAME.to_csv(tmp_path / "in.csv", index=False)
    lists.to_parquet(tmp_path / "in.parquet")
    lists.to_json(tmp_path / "in.jsonl", orient="records", lines=True)
    np.savez(tmp_path / "in.npz", x=X, id=IDS)
    written, ids = run(named, tmp_path, None, "--keep", "id", source=source, target=target), IDS
    if target == "out.csv":
        found = {"id": [row[0] for row in written[1:]], "y": [row[1:] for row in written[1:]]}
        ids = INERT_IDS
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


def test_a_header_alone_gives_a_header(named, tmp_path):
    (header,) = run(named, tmp_path, "id,a,b,c,d,e,f\n", "--keep", "id")
    assert len(header) == 21


@pytest.mark.parametrize("batch", [1, 2])
def test_a_fixed_batch_size_takes_any_number_of_rows(tmp_path, batch):
    saved = dense_model(tmp_path / "model", dense_weights(), batch=batch)
    model = load(bundle_of(saved, tmp_path / "out", source=NAMED))
    np.testing.assert_allclose(model.run(FRAME)["y"], Y, atol=1e-5)


def test_columns_match_inputs_by_name(tmp_path):
    model = FlatModel()
    price, pair = model.input("price", [None, 1]), model.input("pair", [None, 2])
    model.signature(["price", "pair"], {"gap": model.math("Sub", pair, price), "same": price})
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    rows = run(bundle, tmp_path, "pair_1,other,PRICE ,pair_0\n5,9,1,3\n")
    assert dict(zip(*rows, strict=True)) == {"gap_0": "2", "gap_1": "4", "same": "1"}
    assert "has no column 'pair', 'price'" in run(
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
    lines = '{"x": [1, 2, 3, 4, 5, 6]}\n\n{"x": [1],}\n'
    assert "row 3" in run(bundle, tmp_path, lines, source="in.jsonl", code=2)


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_progress_grows_with_each_batch(tmp_path, name, small_batches):
    frame = pd.concat([FRAME.assign(note=[os.urandom(400).hex() for _ in IDS]) for _ in range(20)])
    (frame.to_csv if name == "in.csv" else frame.to_parquet)(tmp_path / name, index=False)
    shares = [share for _, share in reading.Reader("a".__eq__).part(Part(tmp_path / name, {}))]
    assert shares == sorted(shares) and shares[0] < 0.5 and shares[-1] == 1


def test_a_case_of_a_model_with_no_inputs_runs(tmp_path):
    model = FlatModel()
    model.signature([], {"y": model.math("Neg", model.variable("w", np.float32([1, 2])))})
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    np.savez(tmp_path / "in.npz", **{"out/y": [-1, -2]})
    written = run(bundle, tmp_path, None, source="in.npz", target="out.npz")
    assert np.load(written)["y"].tolist() == [-1, -2]


@pytest.mark.parametrize("batch", [1, 100])
def test_a_key_that_first_appears_late_in_json_lines_is_fed(tmp_path, monkeypatch, batch):
    model = FlatModel()
    x, shift = model.input("x", [None]), model.input("shift", [None])
    model.signature([x, shift], {"y": model.math("Add", x, shift)})
    model.meta.signature_def["serving_default"].defaults["shift"].ParseFromString(
        encode_tensor(np.float32([0]))
    )
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    monkeypatch.setattr(reading, "_BATCH_BYTES", batch)
    lines = '{"x": 1}\n{"x": 1, "shift": 5}\n'
    written = run(bundle, tmp_path, lines, source="in.jsonl", target="out.npz")
    assert np.load(written)["y"].tolist() == [1, 6]


def test_an_input_that_keeps_its_default_is_named(tmp_path):
    model = FlatModel()
    x, offset = model.input("x", [None]), model.input("offset", [None])
    model.signature([x, offset], {"y": model.math("Add", x, offset)})
    default = model.meta.signature_def["serving_default"].defaults["offset"]
    default.ParseFromString(encode_tensor(np.float32([0])))
    bundle = bundle_of(model.save(tmp_path / "model"), tmp_path / "out")
    (tmp_path / "in.csv").write_text("x,ofset\n1,5\n")
    done = invoke("run", bundle, "--input", tmp_path / "in.csv", "--output", tmp_path / "o.csv")
    assert "their defaults apply: 'offset'" in done.stderr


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

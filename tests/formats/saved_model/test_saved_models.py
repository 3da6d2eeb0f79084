"""Opening SavedModels in the forms that people bring, and their fingerprints."""

import io
import shutil
import tarfile
import zipfile
from dataclasses import replace

import pytest
from farmhash import Fingerprint64
from format_targets import DATA
from shared_data import DENSE

from cellmill.base.errors import FormatError
from cellmill.formats import (
    CheckpointReader,
    Fingerprint,
    archive,
    compute_fingerprint,
    read_fingerprint,
)
from cellmill.formats.saved_model.fingerprint import fingerprint_disagreements
from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.protos.tensorflow_pb2 import FingerprintDef

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(DENSE, tmp_path / "model")


def disagreements(model):
    return fingerprint_disagreements(read_saved_model(model))


def test_the_graph_file_stands_for_its_folder(model):
    opened = read_saved_model(model / "saved_model.pb")
    assert (opened.folder, opened.checkpoint) == (model, model / "variables" / "variables")
    assert read_fingerprint(model / "saved_model.pb") == compute_fingerprint(f"{model}/")


def test_choosing_a_graph_by_its_tags(model):
    opened = read_saved_model(model)
    opened.proto.meta_graphs.insert(0, type(opened.meta_graph())(meta_info_def={"tags": "ab"}))
    assert opened.meta_graph().meta_info_def.tags == ["serve"]
    assert opened.meta_graph(["b", "a"]).meta_info_def.tags == ["a", "b"]
    with pytest.raises(FormatError, match=r"set the tags to \['a', 'b'\] or \['serve'\]"):
        opened.meta_graph(["a"])


@pytest.mark.parametrize(
    ("name", "data", "problem"),
    [
        ("saved_model.pb", b"", "holds no graph"),
        ("saved_model.pb", b"\x12\x7f", "cut short"),
        ("saved_model.pb", LFS_POINTER, "git lfs pull"),
        ("saved_model.cpb", b"x", "chunked"),
        ("saved_model.pbtxt", b"\nmeta_grafs {}", "2:1.*meta_grafs"),
        (
            "saved_model.pbtxt",
            b"meta_graphs { graph_def { node { experimental_type {" + b"args {" * 5000,
            "nested too deeply",
        ),
        (
            "saved_model.pbtxt",
            b"meta_graphs { graph_def { node { experimental_type {" + b"args {" * 120 + b"}" * 124,
            "damaged|nested too deeply",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_graph_file(name, data, problem, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(FormatError, match=problem):
        read_saved_model(tmp_path)


@pytest.mark.parametrize(
    ("name", "data", "advice"),
    [
        ("m.keras", b"PK\x03\x04", "Keras file"),
        ("m.h5", b"\x89HDF\r\n\x1a\n", "Keras file"),
        ("m.bin", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("m.h5", LFS_POINTER, "git lfs pull"),
    ],
)
def test_foreign_files_get_advice(name, data, advice, tmp_path):
    (tmp_path / name).write_bytes(data)
    for path in (tmp_path / name, tmp_path):
        for read in (read_saved_model, CheckpointReader):
            with pytest.raises(FormatError, match=f"{name}.*{advice}"):
                read(path)


@pytest.mark.parametrize("name", ["variables.index", "variables.data-00000-of-00001"])
def test_a_pointer_in_place_of_the_weights(model, name):
    (model / "variables" / name).write_bytes(LFS_POINTER)
    with pytest.raises(FormatError, match=f"{name}.*git lfs pull"):
        CheckpointReader(model)


def test_a_fingerprint_needs_no_stored_one(model):
    stored = read_fingerprint(model)
    (model / "fingerprint.pb").unlink()
    with pytest.raises(FileNotFoundError):
        read_fingerprint(model)
    assert compute_fingerprint(model) == stored
    assert disagreements(model) == []


def test_a_stale_or_damaged_fingerprint_disagrees(model):
    shutil.copytree(DATA / "dense_retrained" / "variables", model / "variables", dirs_exist_ok=True)
    assert disagreements(model) == ["checkpoint_hash"]
    (model / "fingerprint.pb").write_bytes(b"\x08")
    assert len(disagreements(model)) == 5
    retrained = read_fingerprint(DATA / "dense_retrained")
    assert compute_fingerprint(model).singleprint() == retrained.singleprint()
    with pytest.raises(FormatError, match=r"fingerprint\.pb"):
        read_fingerprint(model)


def test_a_checksum_of_the_files_own_bytes_is_an_early_form(model):
    stored = FingerprintDef.FromString((model / "fingerprint.pb").read_bytes())
    stored.saved_model_checksum = Fingerprint64((model / "saved_model.pb").read_bytes())
    (model / "fingerprint.pb").write_bytes(stored.SerializeToString())
    assert disagreements(model) == []
    shutil.copy(DATA / "dense_tanh" / "saved_model.pb", model)
    assert disagreements(model) == ["saved_model_checksum"]


def test_fingerprints_are_values():
    fingerprint = Fingerprint(1, 2, 3, 4, 5, version=1)
    assert len({fingerprint, replace(fingerprint, version=4)}) == 1
    assert fingerprint not in (replace(fingerprint, checkpoint_hash=6), "2/3/4/5")
    for unfit in (Fingerprint().singleprint, lambda: Fingerprint.from_proto("text")):
        with pytest.raises(ValueError, match="ingerprint"):
            unfit()


def make_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, data in members:
            file.writestr(name, data)
    return path


def make_tar(path, members):
    with tarfile.open(path, "w:gz") as file:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            file.addfile(info, io.BytesIO(data))
    return path


both_archives = pytest.mark.parametrize("make", [make_zip, make_tar])


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archived_model(model, kind, wrapped, tmp_path):
    root, base = (tmp_path, "model") if wrapped else (model, ".")
    packed = tmp_path / shutil.make_archive(tmp_path / "packed", kind, root, base)
    assert packed.name.lower().endswith(archive.SUFFIXES)
    folder = archive.unpack(packed, tmp_path / "out")
    assert compute_fingerprint(folder) == read_fingerprint(model)


def test_what_macos_and_windows_add_to_a_zip(tmp_path):
    names = ["m\\", "m\\saved_model.pb", "m\\variables\\x", "__MACOSX/m/._x", "._m", ".DS_Store"]
    folder = archive.unpack(make_zip(tmp_path / "m", [(n, b"") for n in names]), tmp_path / "out")
    assert sorted(path.name for path in folder.rglob("*")) == ["saved_model.pb", "variables", "x"]
    assert folder.name == "m"


@both_archives
def test_members_cannot_escape(make, tmp_path):
    names = ["fine", "../up", "a/../../up", "..\\up", str(tmp_path / "up"), "C:\\up"]
    packed = make(tmp_path / "packed", [(name, b"x") for name in names])
    with pytest.raises(FormatError) as caught:
        archive.unpack(packed, tmp_path / "out")
    assert str(caught.value).count("leads outside") == 5
    assert list(tmp_path.iterdir()) == [packed]


def test_links_are_refused(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    (tmp_path / "link").symlink_to(tmp_path)
    with tarfile.open(tmp_path / "packed.tar", "w") as file:
        file.add(tmp_path / "link", "link")
    for packed in (make_zip(tmp_path / "packed.zip", [(link, b"..")]), tmp_path / "packed.tar"):
        with pytest.raises(FormatError, match="'link' is a link"):
            archive.unpack(packed, tmp_path / "out")


@both_archives
@pytest.mark.parametrize(
    ("members", "problem"),
    [
        ([("zeros", bytes(2**22))], "unpacks to more than"),
        ([(str(n), b"") for n in range(4)], "limit of 3 members"),
        ([("a", b""), ("a/b", b"")], "two members"),
        ([("n" * 300, b"")], "cannot be unpacked"),
    ],
    ids=["growth", "count", "clash", "long name"],
)
def test_archive_limits(make, members, problem, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "FREE_BYTES", 2**16)
    monkeypatch.setattr(archive, "MAX_MEMBERS", 3)
    with pytest.raises(FormatError, match=problem):
        archive.unpack(make(tmp_path / "packed", members), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@both_archives
def test_a_cut_archive_and_a_full_folder(make, model, tmp_path):
    packed = make(tmp_path / "packed", [("a", b"x" * 100)])
    with pytest.raises(FormatError, match="not empty"):
        archive.unpack(packed, model)
    assert (model / "saved_model.pb").exists()
    packed.write_bytes(packed.read_bytes()[:-3])
    with pytest.raises(FormatError, match="packed: is damaged"):
        archive.unpack(packed, tmp_path / "out")

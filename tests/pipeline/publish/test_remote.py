"""Sources and outputs on a real S3-compatible server, which these tests start on loopback."""

import pytest
from commands import cellmill, invoke, results
from conversions import export, seed_of, write_config

from cellmill.base.errors import FormatError
from cellmill.pipeline import convert
from cellmill.pipeline.publish import storage
from cellmill.pipeline.publish.prune import prune
from cellmill.pipeline.publish.versions import Versions
from cellmill.runtime import load
from cellmill.runtime.remote import RemotePath


@pytest.mark.exhaustive
def test_from_and_to_s3(tmp_path, s3, bucket):
    def upload(number, seed):
        s3.put(str(export(tmp_path / str(number), seed)), f"{bucket}/exports/{number}", True)

    config = write_config(tmp_path, source=f"{bucket}/exports/", output=f"{bucket}/out")
    upload(9, seed=1)
    (first,) = results(
        cellmill("convert", config, "--set", "source.max_age=1h", "--workers", 2, "--json")
    )
    assert (first["bundle"], seed_of(first["bundle"])) == (f"{bucket}/out/versions/1", 1)
    assert s3.cat(first["report"]).startswith(b"<!doctype html>")
    assert convert(config)["status"] == "unchanged"

    served = load(f"{bucket}/out")
    upload(10, seed=2)
    s3.pipe(f"{bucket}/exports/11/variables/variables.index", b"")
    assert f"skipped {bucket}/exports/11" in convert(config)["notes"][0]
    served.reload()
    assert (served.version, seed_of(f"{bucket}/out")) == (2, 2)

    Versions(f"{bucket}/out").rollback()
    assert (convert(config)["status"], seed_of(f"{bucket}/out")) == ("withheld", 1)
    assert prune(f"{bucket}/out", keep=0).versions == [2]
    assert s3.find(f"{bucket}/out/versions/2") == []


def test_the_manifest_commits_a_version(config, s3, bucket, monkeypatch):
    output, written = {"output": bucket + "/out"}, []
    upload, write = RemotePath.upload, RemotePath.write_bytes

    def noting(path, data, only_if_absent=False):
        written.append((path.url, only_if_absent))
        write(path, data, only_if_absent=only_if_absent)

    monkeypatch.setattr(RemotePath, "write_bytes", noting)
    monkeypatch.setattr(RemotePath, "upload", lambda *a: written.append(a) or upload(*a))
    s3.pipe(f"{bucket}/out/versions/1/provenance.json", b"{}")  # of an upload that was killed
    assert convert(config, output)["version"] == 2
    last = [entry for entry in written if "/versions/" in str(entry[0])][-1]
    assert last == (f"{bucket}/out/versions/2/manifest.json", True)
    with pytest.raises(FileExistsError):
        RemotePath(last[0]).write_bytes(b"", only_if_absent=True)
    with pytest.raises(FormatError, match="neither manifest"):
        load(f"{bucket}/out/versions/1")

    prune(output["output"], keep=1)
    assert Versions(output["output"]).taken() == [1, 2]  # it may still be running
    monkeypatch.setattr(storage, "_ABANDONED_UPLOAD_SECONDS", -5)
    prune(output["output"], keep=1)
    assert Versions(output["output"]).taken() == [2]


def test_damage_in_the_cache_is_mended_and_at_the_server_refused(tmp_path, config, s3, bucket):
    bundle = convert(config, {"output": bucket + "/out"})["bundle"]
    load(bundle)
    (copy,) = tmp_path.glob("cache/copies/*/*/files/MasterSpec")
    copy.write_text("damaged")
    assert seed_of(bundle) == 1
    copy.unlink()
    s3.pipe(f"{bundle}/MasterSpec", b"damaged")
    with pytest.raises(FormatError, match="MasterSpec does not match its checksum"):
        load(bundle)


def test_the_commands_that_read_take_urls(tmp_path, config, s3, bucket):
    output = f"{bucket}/out"
    convert(config, {"output": output})
    s3.put(str(export(tmp_path / "newer", 2)), f"{bucket}/exports/7", True)
    assert "Bundle, version 1" in invoke("inspect", output).stdout
    assert f"SavedModel {bucket}/exports/7" in invoke("inspect", f"{bucket}/exports").stdout
    weights = f"{bucket}/exports/7/variables/variables"
    assert f"V2 checkpoint {weights}" in invoke("inspect", weights).stdout
    assert "weights: changed (2 of 2" in invoke("diff", output, f"{bucket}/exports/7").stdout
    assert "µs a call" in invoke("profile", output, "--seconds", 0).stdout
    invoke("export-c", output, tmp_path / "c")
    assert list((tmp_path / "c").glob("*.h"))

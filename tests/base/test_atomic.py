import pytest

from cellmill.base.atomic import PendingFile, writing, writing_folder
from cellmill.pipeline.workspace import Workspace


def test_a_failed_write_leaves_the_old_contents_and_nothing_else(tmp_path):
    folder = tmp_path / "folder"
    with writing_folder(folder, "tmp") as new, writing(new / "file") as file:
        file.write(b"old")
    with pytest.raises(KeyError), writing(folder / "file") as file:
        file.write(b"new")
        raise KeyError
    with pytest.raises(KeyError), writing_folder(folder, "tmp") as new:
        (new / "other").touch()
        raise KeyError
    assert sorted(tmp_path.rglob("*")) == [folder, folder / "file"]
    assert (folder / "file").read_bytes() == b"old"


def test_a_workspace_sweeps_the_file_of_a_killed_writer(tmp_path):
    workspace, scratch = Workspace(tmp_path), tmp_path / ".cellmill" / "tmp"
    PendingFile(tmp_path / "CURRENT", scratch).file.close()
    with workspace.scratch("live") as folder:
        workspace.sweep()
        assert sorted(scratch.iterdir()) == [folder, folder.with_suffix(".lock")]

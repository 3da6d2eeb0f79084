"""Records cases.txt under every release of Keras, and stores the results in recorded.tar.xz.

    python refresh.py CACHE [--only RELEASE ...] [--headings HEADING ...]

It installs them with uv in the folder CACHE, about 25 GB. The older ones need `python3.6`,
`python3.7`, `python3.8` and `python3.11` on the PATH. What is not asked for again is kept.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
ARCHIVE = HERE / "recorded.tar.xz"
INDEX = HERE / "recorded.txt"  # the releases in the archive


class Release(NamedTuple):
    module: str
    package: str | None  # installed without its dependencies
    tensorflow: str | None = None  # None for the one that this Python has


def _tensorflow(version):
    """The Python that runs a minor release of TensorFlow, and what to install."""
    number = tuple(map(int, version.split(".")))
    if number < (2, 2):
        pins = ["protobuf<3.21", "h5py<3", "numpy<1.19", "pyyaml", "scipy"]
        return "python3.6" if number < (1, 13) else "python3.7", [f"tensorflow=={version}.*", *pins]
    python, pin = ("python3.8", "protobuf<3.21") if number < (2, 12) else ("python3.11", "numpy<2")
    return python, [f"tensorflow-cpu=={version}.*", pin]


# The last patch of each minor release, and Keras 2.2.4, which differs from 2.2.5.
KERAS_3 = "0.5 1.1 2.1 3.3 4.1 5.0 6.0 7.0 8.0 9.2 10.0 11.3 12.4 13.2 14.1 15.1 16.0"
TF_KERAS = "2.16.0 2.17.0 2.18.0 2.19.0 2.20.1 2.21.0 2.22.0"
STANDALONE = "2.0.9 2.1.6 2.2.4 2.2.5 2.3.1"
TENSORFLOW = [*(f"1.{minor}" for minor in range(12, 16)), *(f"2.{minor}" for minor in range(16))]
RELEASES = {
    **{f"keras-3.{v}": Release("keras", f"keras==3.{v}") for v in KERAS_3.split()},
    **{f"keras-{v}": Release("keras", f"keras=={v}", "1.15") for v in STANDALONE.split()},
    **{f"tensorflow-{v}": Release("tensorflow.keras", None, v) for v in TENSORFLOW},
    **{f"tf_keras-{v}": Release("tf_keras", f"tf-keras=={v}") for v in TF_KERAS.split()},
}
WITH_TFMOT = ("tf_keras-2.22.0",)


def installed(python, folder, *requirements):
    if not folder.exists():
        command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--target", folder]
        subprocess.run([*command, "--python", shutil.which(python), *requirements], check=True)
    return str(folder)


def record(name, cache, folder, headings):
    release, python, paths = RELEASES[name], sys.executable, []
    if release.tensorflow:
        python, requirements = _tensorflow(release.tensorflow)
        paths.append(installed(python, cache / f"tensorflow-{release.tensorflow}", *requirements))
    if release.package:
        paths.insert(0, installed(python, cache / name, "--no-deps", release.package))
    if name.startswith("keras-3.0.") or name in WITH_TFMOT:
        paths.append(installed(python, cache / "dm-tree", "--no-deps", "dm-tree==0.1.8"))
    if name in WITH_TFMOT:
        tfmot = "tensorflow-model-optimization==0.8.1"
        paths.append(installed(python, cache / "tfmot", "--no-deps", tfmot))
    settings = {"KERAS_BACKEND": "tensorflow", "TF_ENABLE_ONEDNN_OPTS": "0"}
    settings |= {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONPATH": os.pathsep.join(paths)}
    settings |= {"PYTHONIOENCODING": "utf-8", "KERAS_HOME": str(cache / "home")}
    settings |= {"TF_USE_LEGACY_KERAS": "1"} if release.module == "tf_keras" else {}
    for heading in headings or [""]:
        for stale in folder.glob(f"{heading}*"):
            shutil.rmtree(stale)
    with (cache / f"{name}.log").open("w") as log:
        flags = ["-S"] if python == "python3.11" else []  # an old TensorFlow fails on a new JAX
        command = [python, *flags, HERE / "record.py", release.module, folder, *headings]
        subprocess.run(command, env=os.environ | settings, stdout=log, stderr=log, check=True)


def pack(folder):
    """Files of one heading lie together, since they hardly differ from release to release."""

    def plain(member):
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    INDEX.write_text("".join(f"{name}\n" for name in RELEASES if (folder / name).exists()))
    with tarfile.open(ARCHIVE, "w:xz", preset=3) as archive:
        for path in sorted(folder.glob("*/*/*"), key=lambda path: path.parts[::-1]):
            archive.add(path, path.relative_to(folder), filter=plain)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache", type=Path)
    parser.add_argument("--only", nargs="+", choices=RELEASES, default=list(RELEASES))
    parser.add_argument("--headings", nargs="+", default=[])
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(ARCHIVE) as archive:
            archive.extractall(scratch, filter="data")
        for name in options.only:
            print(f"{name}: what it cannot run is in {options.cache / name}.log", flush=True)
            record(name, options.cache.resolve(), Path(scratch, name), options.headings)
        pack(Path(scratch))


if __name__ == "__main__":
    main()

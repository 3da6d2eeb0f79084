"""Makes the tests' processes look like those of a machine without TensorFlow and Keras.

Each conversion would otherwise spend seconds on importing them. The fixture `originals` undoes it.
"""

import os
from importlib import metadata

_version = metadata.version


def version(name):
    if name in ("tensorflow", "keras", "tf-keras") and "WITH_ORIGINALS" not in os.environ:
        raise metadata.PackageNotFoundError(name)
    return _version(name)


metadata.version = version

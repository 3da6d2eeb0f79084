"""Runs a model on the rows of a table: a CSV, Parquet or JSON Lines file, or a DataFrame."""

from importlib.util import find_spec

from ...base.errors import ConfigError
from ...base.failures import missing_package

if find_spec("pyarrow") is None:
    raise ConfigError(missing_package("pyarrow"))

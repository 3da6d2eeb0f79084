"""Runs a model on the rows of a table: a CSV, Parquet or JSON Lines file, or a DataFrame."""

from importlib.util import find_spec

from ...base.errors import ConfigError

if find_spec("pyarrow") is None:
    raise ConfigError("reading and writing tables needs PyArrow: run 'pip install pyarrow'")

"""Training and conversion as one Luigi pipeline. With this folder on PYTHONPATH:

luigi --module nightly TrainAndConvert --local-scheduler
luigi --module nightly RangeDaily --of Nightly --start 2026-01-01 --local-scheduler
"""

import datetime
import subprocess
import sys
from pathlib import Path

import luigi

from cellmill.pipeline import Convert

HERE = Path(__file__).resolve().parent


class Train(luigi.Task):
    date = luigi.DateParameter()

    def output(self):
        return luigi.LocalTarget(HERE / "exports" / self.date.isoformat())

    def run(self):
        # In a process of its own, since TensorFlow does not survive a fork of Luigi's worker.
        with self.output().temporary_path() as folder:
            subprocess.run([sys.executable, HERE / "train.py", folder], check=True)


class TrainAndConvert(Convert):
    """Trains today's model unless it is there, and converts the newest export."""

    config = str(HERE / "nightly.yaml")

    def upstream(self):
        return Train(datetime.date.today())


class Nightly(Convert):
    """One day's model. RangeDaily fills in missed days, and the latest day stays current."""

    config = str(HERE / "nightly.yaml")
    date = luigi.DateParameter()

    def upstream(self):
        return Train(self.date)

    def settings(self):
        return {"source.model": self.upstream().output().path, "source.max_age": None}

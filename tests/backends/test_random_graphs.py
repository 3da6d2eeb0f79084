"""Random graphs on all three back ends. CELLMILL_FUZZ=N runs N times as many."""

import numpy as np
import pytest
from exported_cells import ExportedCell
from myelin_cells import compiled
from native_code import LEVELS_HERE, needs_aarch64
from random_graphs import RandomCell, seeds
from random_networks import ChannelsFirstNetwork, RandomNetwork
from rounding_noise import differences
from xla_cells import exported

from cellmill.backends.myelin import compiler, targets
from cellmill.backends.reference.interpreter import Interpreter
from cellmill.graph import dtypes, primitives

STEPS = 10


def assert_agrees(sample, executable, calls=4):
    for inputs, sizes in sample.calls(calls):
        assert differences(sample, executable, inputs, sizes) == []


@pytest.mark.parametrize("seed", seeds(0, 50))
def test_myelin(seed):
    sample, level = RandomCell(seed, STEPS), LEVELS_HERE[seed % len(LEVELS_HERE)]
    assert_agrees(sample, compiled(sample.cell, sample.variables, targets=[level]))


@pytest.mark.parametrize("seed", seeds(1_000_000, 4))
def test_myelin_on_large_arrays_and_threads(seed):
    sample = RandomCell(seed, 5, large=True)
    assert_agrees(sample, compiled(sample.cell, sample.variables, threads=3), calls=2)


@pytest.mark.parametrize("seed", seeds(5_000_000, 24))
def test_myelin_on_chains_of_layers(seed):
    sample = RandomNetwork(seed, 6)
    assert_agrees(sample, compiled(sample.cell, sample.variables, threads=1 + seed % 2), calls=2)


@pytest.mark.parametrize("seed", seeds(8_000_000, 24))
def test_myelin_on_channels_first_layers(seed):
    sample = ChannelsFirstNetwork(seed, 8)
    assert_agrees(sample, compiled(sample.cell, sample.variables, threads=1 + seed % 2), calls=2)


@pytest.mark.parametrize("seed", seeds(6_000_000, 24))
def test_myelin_on_sizes_that_are_formulas(seed):
    sample = (RandomCell, RandomNetwork)[seed % 2](seed, STEPS, formulas=True)
    assert_agrees(sample, compiled(sample.cell, sample.variables, threads=1 + seed // 2 % 2))


@needs_aarch64
@pytest.mark.parametrize("seed", seeds(2_000_000, 5))
def test_myelin_on_aarch64(seed, tmp_path):
    sample = RandomCell(seed, 2 * STEPS)
    assert_agrees(sample, ExportedCell(sample.cell, sample.variables, tmp_path))


@pytest.mark.parametrize("seed", seeds(3_000_000, 3))
def test_myelin_compiles_for_machines_that_are_not_here(seed, tmp_path):
    name = ["linux-x86-64-v4", "darwin-aarch64", "darwin-x86-64-v3"][seed % 3]
    artifact = compiler.compile_cell(
        RandomCell(seed, 2 * STEPS).cell, tmp_path, "c", targets=[name]
    )
    magic = {"linux": b"\x7fELF", "darwin": b"\xcf\xfa\xed\xfe"}[targets.resolve(name).system]
    assert (tmp_path / artifact.info["objects"][name]).read_bytes().startswith(magic)


@pytest.mark.parametrize("seed", seeds(4_000_000, 8))
def test_xla(seed):
    sample = RandomCell(seed, STEPS)
    assert_agrees(sample, exported(sample.cell, sample.variables))


@pytest.mark.parametrize("seed", seeds(7_000_000, 4))
def test_xla_on_sizes_that_are_formulas(seed):
    sample = RandomCell(seed, STEPS, formulas=True)
    assert_agrees(sample, exported(sample.cell, sample.variables))


def test_the_graphs_reach_every_primitive_and_dtype():
    nodes = [node for seed in range(200) for node in RandomCell(seed, STEPS).cell.graph.walk()]
    assert {node.op for node in nodes} == set(primitives.ATTRIBUTES) - {"host"}
    assert {value.dtype for node in nodes for value in node.outputs} == dtypes.COMPILED


def test_the_comparison_notices_an_error_of_a_thousandth():
    class Skewed(Interpreter):
        changed = False

        def run(self, inputs, sizes):
            results = super().run(inputs, sizes)
            for result in results:
                if result.dtype == np.float32 and (np.isfinite(result) & (result != 0)).any():
                    result *= 1.001
                    self.changed = True
            return results

    noticed = []
    for seed in range(40):
        sample = RandomCell(seed, STEPS)
        skewed = Skewed(sample.cell, sample.variables.__getitem__)
        found = [differences(sample, skewed, *call) for call in sample.calls(1)]
        noticed += [any(found)] * skewed.changed
    assert len(noticed) > 15 and all(noticed)

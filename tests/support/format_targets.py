"""Each parser as a function of one byte string, with valid inputs to start from.

The mutation tests and `tests/fuzz.py` share these. Whatever the bytes, a target may only return or
raise ModelError, of which FormatError is a kind.
"""

import contextlib
import io
import tarfile
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
from assertions import assert_identical
from checkpoint_files import read_configs, replace_file, snappy_table, tf_record, write_checkpoint
from shared_data import DENSE, ROOT

from cellmill.base.errors import FormatError, ModelError
from cellmill.compat.flow import file as flow
from cellmill.formats import (
    ArrayVariableStore,
    CheckpointReader,
    TensorResponse,
    array_files,
    compute_fingerprint,
    encode_tensor,
    parse_tensor,
    records,
    tensors,
)
from cellmill.formats.archive import unpack
from cellmill.formats.checkpoint import table
from cellmill.formats.checkpoint import v2 as checkpoint_v2
from cellmill.formats.messages import parse_binary
from cellmill.formats.saved_model.reader import read_saved_model
from cellmill.formats.saved_model.signatures import describe_signatures
from cellmill.formats.saved_model.structure import read_program
from cellmill.formats.variables import store as variable_store
from cellmill.protos.serving_pb2 import RecvTensorResponse
from cellmill.protos.tensor_pb2 import TensorProto
from cellmill.specs import fml
from cellmill.specs.features.compiler import FeatureCompiler
from cellmill.specs.lexicons import Lexicons, Readers

DATA = ROOT / "tests" / "formats" / "data"
ARRAYS = {
    "float": np.arange(6, dtype=np.float32).reshape(2, 3),
    "half": np.float16([1, -2]),
    "int": np.array(-5),
    "text": np.array([b"ab", b"", b"c\0"], object),
    "wave": np.complex128([1j]),
}
# Parts the files of an input that has two.
SEPARATOR = b"=NEXT FILE="


@contextlib.contextmanager
def trusting():
    """Lets every checksum pass, so that damage reaches the code behind them.

    It also lowers the limit on repeated values, which is too slow to fill on every input.
    """
    with contextlib.ExitStack() as stack:
        for module in (table, checkpoint_v2, records):
            stack.enter_context(mock.patch.object(module, "masked", lambda _: mock.ANY))
        stack.enter_context(mock.patch.object(tensors, "MAX_FILLED_BYTES", 2**16))
        yield


def _put_both(data, first, second):
    head, _, tail = data.partition(SEPARATOR)
    replace_file(first, head)
    replace_file(second, tail)


def _both(first, second):
    return first.read_bytes() + SEPARATOR + second.read_bytes()


def _read_checkpoint(prefix):
    reader = CheckpointReader(prefix)
    for name in reader:
        with contextlib.suppress(FormatError):
            tensor = reader.get_tensor(name)
            assert (tensor.dtype, tensor.shape) == (reader.dtypes[name], reader.shapes[name])
            assert sum(chunk.size for chunk in reader.iter_chunks(name, 64)) == tensor.size


def _agree(one_pass, full):
    """Both give the same tensor, or both refuse."""
    results = []
    for parse in (one_pass, full):
        try:
            results.append(parse())
        except FormatError:
            results.append(None)
    assert (results[0] is None) == (results[1] is None)
    if results[0] is not None:
        assert_identical(*results)


class TableTarget:
    def seeds(self, folder):
        index = DATA / "v2" / "model-4.index"
        return [index.read_bytes(), snappy_table(read_configs(index))]

    def run(self, data, folder):
        parsed = table.TableReader(memoryview(data))
        for key, _ in parsed.items():
            parsed.get(key)


class V1Target:
    def seeds(self, folder):
        files = write_checkpoint(folder / "seed", ARRAYS, 1), DATA / "v1" / "model-4"
        return [file.read_bytes() for file in files]

    def run(self, data, folder):
        _read_checkpoint(replace_file(folder / "ckpt", data))


class V2Target:
    def files(self, prefix):
        return Path(f"{prefix}.index"), Path(f"{prefix}.data-00000-of-00001")

    def seeds(self, folder):
        prefixes = write_checkpoint(folder / "seed", ARRAYS), DATA / "v2" / "model-4"
        return [_both(*self.files(prefix)) for prefix in prefixes]

    def run(self, data, folder):
        _put_both(data, *self.files(folder / "ckpt"))
        _read_checkpoint(folder / "ckpt")


class TensorTarget:
    def seeds(self, folder):
        shape = {"dim": [{"size": 3}]}
        typed = [
            TensorProto(dtype="DT_INT4", tensor_shape=shape, int_val=[-1, 2]),
            TensorProto(dtype="DT_COMPLEX64", tensor_shape=shape, scomplex_val=[1, 2]),
            TensorProto(dtype="DT_STRING", tensor_shape=shape, string_val=[b"a"]),
            TensorProto(dtype="DT_FLOAT8_E5M2", tensor_shape=shape, float8_val=b"ab"),
        ]
        return [*map(encode_tensor, ARRAYS.values()), *(t.SerializeToString() for t in typed)]

    def run(self, data, folder):
        _agree(
            lambda: parse_tensor(data),
            lambda: tensors.tensor_from_proto(parse_binary(TensorProto, data, "")),
        )


class ResponseTarget:
    def seeds(self, folder):
        return [TensorResponse(array, send_start_micros=7).encode() for array in ARRAYS.values()]

    def run(self, data, folder):
        _agree(
            lambda: TensorResponse.parse(data).tensor,
            lambda: TensorResponse.from_proto(parse_binary(RecvTensorResponse, data, "")).tensor,
        )


class StoreTarget:
    def files(self, folder):
        return folder / variable_store.SPEC_FILE, folder / variable_store.DATA_FILE

    def seeds(self, folder):
        values = np.ones((1, 2, 8), np.float32)
        with variable_store.ArrayVariableStoreWriter(folder) as writer:
            for layout in variable_store.Format:
                writer.add(layout.name[0], [values], "float32", values.shape, layout)
        return [_both(*self.files(folder))]

    def run(self, data, folder):
        _put_both(data, *self.files(folder))
        dict(ArrayVariableStore(folder))


class SavedModelTarget:
    def seeds(self, folder):
        return [(DENSE / "saved_model.pb").read_bytes()]

    def run(self, data, folder):
        model = read_saved_model(replace_file(folder / "saved_model.pb", data))
        compute_fingerprint(model)
        read_program(model.meta_graph(), {1: "w"})
        describe_signatures(model.meta_graph())


class RecordsTarget:
    def seeds(self, folder):
        return [tf_record(b"first") + tf_record(b"")]

    def run(self, data, folder):
        list(records.read_records(replace_file(folder / "records", data)))


class ArrayFileTarget:
    def __init__(self, suffix):
        self.suffix = suffix

    def seeds(self, folder):
        path = folder / f"seed.{self.suffix}"
        arrays = array_files.open_tensors(write_checkpoint(folder / "seed", ARRAYS))
        array_files.write_tensors(arrays, path, self.suffix)
        return [path.read_bytes()]

    def run(self, data, folder):
        path = replace_file(folder / f"a.{self.suffix}", data)
        for read in array_files.open_tensors(path).values():
            read()


class ArchiveTarget:
    def seeds(self, folder):
        seeds = [io.BytesIO() for _ in range(3)]
        with zipfile.ZipFile(seeds[0], "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(zipfile.ZipInfo("m/saved_model.pb"), b"graph", zipfile.ZIP_DEFLATED)
        for seed, mode in zip(seeds[1:], ["w:xz", "w"], strict=True):
            with tarfile.open(fileobj=seed, mode=mode) as archive:
                archive.addfile(tarfile.TarInfo("m/\xe9"))
        return [seeds[0].getvalue(), seeds[1].getvalue(), seeds[2].getvalue()[:2048]]

    def run(self, data, folder):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            unpack(replace_file(folder / "archive", data), Path(scratch) / "out")


class FlowTarget:
    def seeds(self, folder):
        variables = [
            flow.FlowVariable("w", "float", (2, 3), ARRAYS["float"]),
            flow.FlowVariable("y", "int32", (0,), aliases=("OUTPUT/y",), is_reference=True),
        ]
        operation = flow.FlowOperation("y", "Relu", ("w",), ("y",), {"T": "DT_FLOAT"})
        flow.write_flow(folder / "seed", flow.Flow(variables, [operation], {"cell": ["y"]}))
        return [(folder / "seed").read_bytes()]

    def run(self, data, folder):
        flow.read_flow(replace_file(folder / "flow", data))


class FeatureTarget:
    def seeds(self, folder):
        (folder / "terms").write_text("2\nthe 9\na 3\n")
        return [
            b"input(1).token { word(min-freq=2) digit hyphen } stack.child(-1).sibling(1).label",
            b'input.token.char-ngram(min-length=1,max-length=3,mark-boundaries="true") # note',
            b"char-input.offset(-1).text-char sentence.length(max-length=5) constant(value=3)",
            b"stack(1).head(1).focus last-action(2) bias(0) input.capitalization input.tag:name",
        ]

    def run(self, data, folder):
        compiler = FeatureCompiler(None, Lexicons(lambda _: folder / "terms", Readers()))
        for path in fml.paths(fml.parse(data.decode(errors="replace"))):
            with contextlib.suppress(ModelError):
                compiler.compile(path)


TARGETS = {
    "table": TableTarget(),
    "v1": V1Target(),
    "v2": V2Target(),
    "tensor": TensorTarget(),
    "response": ResponseTarget(),
    "store": StoreTarget(),
    "saved_model": SavedModelTarget(),
    "records": RecordsTarget(),
    "npz": ArrayFileTarget("npz"),
    "safetensors": ArrayFileTarget("safetensors"),
    "archive": ArchiveTarget(),
    "flow": FlowTarget(),
    "features": FeatureTarget(),
}

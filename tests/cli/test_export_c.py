import subprocess

import numpy as np
from commands import invoke
from flat_models import FlatModel, bundle_of, dense_bundle, dense_formula, dense_weights
from native_code import build_c, needs_aarch64, needs_gcc
from shared_data import ZOO, needs_shared, read_case

from cellmill.backends.myelin import export_c
from cellmill.backends.myelin.export_c.header import identifiers

pytestmark = needs_gcc

WEIGHTS = dense_weights()
X = np.random.default_rng(1).normal(size=(3, 6)).astype(np.float32)
INCLUDES = '#include <stdio.h>\n#include <stdlib.h>\n#include "model.h"\n'
DENSE = """
int main(void) {
  float x[3][6], y[3][20];
  if (fread(x, sizeof x, 1, stdin) != 1) return 2;
  LOAD
  size_t bytes = model_workspace_serving_default(3);
  int status = model_run_serving_default(weights, malloc(bytes), bytes, 3, x[0], y[0]);
  if (status) return puts(model_error(status)), 1;
  return fwrite(y, sizeof y, 1, stdout) != 1;
}
"""
EMBEDDED = "const void *weights = model_weights;"
FROM_FILE = """void *weights = aligned_alloc(64, model_WEIGHTS_BYTES);
  if (!fread(weights, 1, model_WEIGHTS_BYTES, fopen("model.weights", "rb"))) return 2;"""


def export(bundle, folder, *options, code=0):
    return invoke("export-c", bundle, folder, *options, code=code).output


def run(command, folder, data=b""):
    return subprocess.run(command, cwd=folder, input=data, capture_output=True).stdout


def assert_dense(output, weights):
    np.testing.assert_allclose(
        np.frombuffer(output, "f"), dense_formula(weights, X).flat, atol=1e-5
    )


def test_a_c_program_runs_the_model(bundle, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    export(bundle, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.h", "model.o", "notes.txt"]
    command = build_c(tmp_path, INCLUDES + DENSE.replace("LOAD", EMBEDDED), "model.o")
    assert_dense(run(command, tmp_path, X.tobytes()), WEIGHTS)


@needs_aarch64
def test_a_c_program_runs_it_on_aarch64(bundle, tmp_path):
    export(bundle, tmp_path, "--target", "linux-aarch64")
    source = INCLUDES + DENSE.replace("LOAD", EMBEDDED)
    command = build_c(tmp_path, source, "model.o", emulated=True)
    assert_dense(run(command, tmp_path, X.tobytes()), WEIGHTS)


def test_a_weights_file_takes_retrained_weights_and_no_others(bundle, tmp_path):
    export(bundle, tmp_path, "--weights-file")
    command = build_c(tmp_path, INCLUDES + DENSE.replace("LOAD", FROM_FILE), "model.o")
    assert_dense(run(command, tmp_path, X.tobytes()), WEIGHTS)
    export(dense_bundle(tmp_path / "retrained", dense_weights(5)), tmp_path, "--weights-file")
    assert_dense(run(command, tmp_path, X.tobytes()), dense_weights(5))
    export(dense_bundle(tmp_path / "other", dense_weights(0, 6, 21)), tmp_path, "--weights-file")
    assert b"not this model's" in run(command, tmp_path, X.tobytes())


def test_two_models_with_awkward_names_link_into_one_program(bundle, tmp_path):
    model, name = FlatModel(), 'é */ "\n??/'
    rows = model.op(
        "GatherV2",
        model.variable("table", np.float32([10, 20, 30])),
        model.input("int", [None], np.int32),
        model.constant(np.int32(0)),
        Tparams=np.float32,
        Tindices=np.int32,
        Taxis=np.int32,
    )
    model.signature(["int"], {name: rows, "a-b": rows, "a.b": rows}, name="*/ look up")
    export(bundle, tmp_path)
    other = bundle_of(model.save(tmp_path / "source"), tmp_path / "out")
    export(other, tmp_path, "--name", "table")
    source = """#include "table.h"
    static void call(int64_t count, int32_t id, size_t bytes) {
      float a = 0, b = 0, c = 0;
      int status = table_run_look_up(table_weights, malloc(bytes), bytes, count, &id, &a, &b, &c);
      if (status) puts(table_error(status)); else printf("%g %g %g\\n", a, b, c);
    }
    int main(void) {
      size_t bytes = table_workspace_look_up(1);
      call(1, 2, bytes), call(1, 3, bytes), call(-1, 0, bytes), call(1, 0, bytes - 1);
      printf("%d\\n", model_workspace_serving_default(1) && !table_workspace_look_up(INT64_MAX));
    }"""
    command = build_c(tmp_path, INCLUDES + source, "model.o", "table.o")
    right, index, size, workspace, sizes = run(command, tmp_path).decode().splitlines()
    assert (right, sizes) == ("30 30 30", "1")
    assert "out of range" in index
    assert (size, workspace) == ("a size is out of range", "the workspace is too small")


def test_identifiers_are_distinct():
    names = identifiers(["a-b", "a.b", "a_b_2", "", "é"], "in")
    assert list(names.values()) == ["in_a_b", "in_a_b_2", "in_a_b_2_2", "in_2", "in_3"]


def test_bad_requests_are_refused(bundle, tmp_path, monkeypatch):
    assert "It has serving_default" in export(bundle, tmp_path, "--signature", "serve", code=2)
    assert "--name" in export(bundle, tmp_path, "--name", "../model", code=2)
    assert "x86-64-v3" in export(bundle, tmp_path, "--target", "avx2", code=2)
    monkeypatch.setattr(export_c, "MAX_EMBEDDED_BYTES", 100)
    assert "--weights-file" in export(bundle, tmp_path, code=2)
    assert not list(tmp_path.iterdir())


@needs_shared
def test_host_steps_are_refused_and_the_other_signatures_offered(tmp_path):
    source = ZOO / "half_plus_two_tf2" / "model"
    bundle = bundle_of(source, tmp_path / "out")
    message = export(bundle, tmp_path / "c", code=3)
    assert "classify_x_to_y: it runs" in message and "--signature serving_default" in message
    assert not (tmp_path / "c").exists()
    export(bundle, tmp_path / "c", "--signature", "serving_default")


@needs_shared
def test_state_carries_from_call_to_call_as_in_tensorflow(tmp_path):
    folder = ZOO / "dtln_denoiser"
    export(bundle_of(folder / "model", tmp_path / "out"), tmp_path)
    source = """int main(void) {
      static model_state state;
      float x[512], y[512];
      size_t bytes = model_workspace_serving_default();
      void *workspace = malloc(bytes);
      if (model_reset(model_weights, &state)) return 1;
      while (fread(x, sizeof x, 1, stdin) == 1) {
        if (model_run_serving_default(model_weights, workspace, bytes, &state, x, y)) return 1;
        fwrite(y, sizeof y, 1, stdout);
      }
    }"""
    cases = [read_case(path) for path in sorted((folder / "cases").glob("*.npz"))]
    frames = b"".join(inputs["input_1"].tobytes() for inputs, _ in cases)
    output = run(build_c(tmp_path, INCLUDES + source, "model.o"), tmp_path, frames)
    expected = np.concatenate([outputs["conv1d_1"].ravel() for _, outputs in cases])
    np.testing.assert_allclose(np.frombuffer(output, np.float32), expected, atol=1e-4)

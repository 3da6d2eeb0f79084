"""Files that hold no graph get lines that export them. These tests run those lines."""

import pickle
import textwrap

import numpy as np
import pytest
from commands import invoke

from cellmill.pipeline import convert
from cellmill.runtime import load

pytestmark = pytest.mark.filterwarnings("ignore")


def advice_for(path):
    return invoke("convert", path, "--output", path.parent / "unused", code=3).stderr


def follow_advice(path, **given):
    """Runs the error's lines, converts what it then names, and gives the loaded model."""
    _, *lines, _, last = advice_for(path).partition("error: ")[2].splitlines()
    exec(textwrap.dedent("\n".join(lines)), given)
    config = {"source": last.removeprefix("Then convert "), "output": f"{path}-out"}
    return load(convert(config, ["xla=none", "myelin=none"])["bundle"])


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


@pytest.mark.parametrize("name", ["model.pkl", "model.bin", "model"])
def test_a_pickle_is_named_and_never_loaded(tmp_path, name):
    (tmp_path / name).write_bytes(pickle.dumps(Bomb(str(tmp_path / "ran"))))
    assert "is a Python pickle" in advice_for(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_safetensors_are_not_read_as_a_config(tmp_path):
    from safetensors.numpy import save_file

    (tmp_path / "m" / "1_Pooling").mkdir(parents=True)
    (tmp_path / "m" / "1_Pooling" / "config.json").write_text("{}")
    save_file({"w": np.zeros(100_000, "float32")}, tmp_path / "m" / "model.safetensors")
    assert "is a safetensors file" in advice_for(tmp_path / "m" / "model.safetensors")
    (tmp_path / "m" / "config.json").write_text('{"architectures": ["os.remove(1)"]}')
    assert "transformers.AutoModel.from_pretrained" in advice_for(tmp_path / "m")


@pytest.mark.exhaustive
@pytest.mark.parametrize("compress", [0, 3])
def test_the_lines_export_scikit_learn(tmp_path, compress):
    import joblib
    from sklearn.linear_model import LinearRegression

    x = np.random.default_rng(0).normal(size=(20, 3))
    fitted = LinearRegression().fit(x, x @ [1, 2, 3])
    joblib.dump(fitted, tmp_path / "it's.joblib", compress=compress)
    (found,) = follow_advice(tmp_path / "it's.joblib", example=x).run({"X": x}).values()
    np.testing.assert_allclose(found.ravel(), fitted.predict(x), atol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("form", ["weights", "legacy", "module", "script", "safetensors"])
def test_the_lines_export_pytorch(tmp_path, form):
    import safetensors.torch
    import torch

    def network():
        return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Dropout(), torch.nn.Tanh())

    trained, path, x = network(), tmp_path / "net.pt", torch.randn(5, 4)
    if form == "safetensors":
        safetensors.torch.save_model(trained, path := tmp_path / "net.safetensors")
    elif form == "script":
        torch.jit.script(trained).save(path)
    else:
        saved = trained if form == "module" else trained.state_dict()
        torch.save(saved, path, _use_new_zipfile_serialization=form != "legacy")
    found = follow_advice(path, model=network(), example=x[:2]).run({"input": x.numpy()})
    np.testing.assert_allclose(found["output"], trained.eval()(x).detach(), atol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["BertForSequenceClassification", "ViTForImageClassification"])
def test_the_lines_export_transformers(tmp_path, kind):
    import torch
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 8, "initializer_range": 0.5}
    if kind.startswith("Bert"):
        config, mask = transformers.BertConfig(30, **sizes), torch.ones(3, 5, dtype=torch.long)
        inputs = {"input_ids": torch.randint(30, (3, 5)), "attention_mask": mask.tril(2)}
        inputs["token_type_ids"] = mask.triu(2)
    else:
        config = transformers.ViTConfig(image_size=32, **sizes)
        inputs = {"pixel_values": torch.rand(3, 3, 32, 32)}
    trained = getattr(transformers, kind)(config).eval()
    trained.save_pretrained(tmp_path / "m")
    found = follow_advice(tmp_path / "m").run({name: x.numpy() for name, x in inputs.items()})
    np.testing.assert_allclose(found["logits"], trained(**inputs).logits.detach(), atol=1e-4)

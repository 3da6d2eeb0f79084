import codecs
import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from shared_data import ROOT

from cellmill.base.errors import ConfigError
from cellmill.pipeline.config.keys import Config, Section
from cellmill.pipeline.config.reader import read_configs
from cellmill.pipeline.config.yaml_reader import parse_yaml
from cellmill.pipeline.job import resolve_job
from cellmill.pipeline.schema import config_schema

CLEAN = """\
name: tagger
source:
  saved_model: models/tagger
myelin:
  components: [a, b]
  weights: float16
verify:
  rtol: 0.00001
output: build
"""
LEAST = "source: m\noutput: o\n"
GATED = LEAST + "gate: {metrics: [{name: accuracy, data: d, %s }]}"


@pytest.fixture
def read(tmp_path):
    def read_all(text, overrides=()):
        path = tmp_path / "c.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        configs = [entry.check() for entry in read_configs(path, overrides)]
        return configs if len(configs) > 1 else configs[0]

    return read_all


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN,
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.encode("utf-16-be"),
        CLEAN.replace("  ", "\t"),
        CLEAN.replace("  components", "\tcomponents"),
        CLEAN.replace("  ", " " * 8).replace(" " * 8 + "weights", "\tweights"),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(" ", "\xa0"),
        (CLEAN + "stages:\n  - use: a\n    name: b").replace("  ", "\t"),
        CLEAN + "stages:\n\t- use: a\n\t  name: b",
        CLEAN.replace("\n", " \t\n\n \t\n"),
        f"---\n{CLEAN}---\n",
        CLEAN.replace("0.00001", "1e-5"),
        CLEAN.replace("0.00001", '"1E-05"'),
        CLEAN.replace("[a, b]", "a, b"),
        CLEAN.replace("[a, b]", "\n    - a\n    - b"),
        CLEAN.replace("float16", "Float16"),
        CLEAN.replace("models/tagger", "./models/x/../tagger/"),
        CLEAN + "gate:\nxla:\n  components:\n",
        json.dumps(yaml.safe_load(CLEAN), indent="\t"),
    ],
)
def test_ordinary_variants_read_alike(read, tmp_path, variant):
    config = read(variant)
    assert config.source.location == str(tmp_path / "models" / "tagger")
    assert (config.myelin.components, config.myelin.weights) == (("a", "b"), "float16")
    assert (config.name, config.verify.rtol, config.xla.components) == ("tagger", 1e-5, "all")


def test_a_tab_whose_level_is_unclear_is_refused_with_its_line(read):
    with pytest.raises(ConfigError, match=r"c\.yaml:4: is indented with a tab"):
        read("output: o\nsource:\n  shapes:\n\ttags: serve\n")


def test_a_bare_list_inside_braces_gets_advice(read):
    with pytest.raises(ConfigError, match=r"myelin\.b: unknown key.*write a list as \[a, b\]"):
        read(LEAST + "myelin: {components: a, b}")


@pytest.mark.parametrize("name", ["no", "010", "08", "1.10", "1:30", "2026-02-30", "é b"])
def test_a_name_stays_as_written(read, name):
    config = read(f"{LEAST}name: {name}\nxla:\n  components:\n  - {name}\n")
    assert (config.name, config.xla.components) == (name, (name,))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [("ALL", "all"), ("yes", "all"), ("None", ()), ("off", ()), ("[]", ()), ("Rnn", ("Rnn",))],
)
def test_components(read, text, meaning):
    assert read(f"{LEAST}xla: {text}").xla.components == meaning


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("90s", 90),
        ("26H", 93600),
        ("1d 2h", 93600),
        ("2 days", 172800),
        ("5 mins", 300),
    ],
)
def test_durations(read, text, seconds):
    assert read(LEAST, [f"source.max_age={text}"]).source.max_age == seconds


def test_paths(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    config = read("source: {saved_model: ~/my modèle/, checkpoint: 's3://b/k/'}\noutput: ../o")
    assert config.source.saved_model == str(tmp_path / "home" / "my modèle")
    assert (config.source.checkpoint, config.output) == ("s3://b/k", str(tmp_path.parent / "o"))
    assert config.name == "c"


def test_variables_are_values_and_never_yaml(read, monkeypatch):
    monkeypatch.setenv("NAME", "a: [b] #c")
    config = read(LEAST + "xla: {model_name: ${NAME}-$${NAME}}\nverify: {rtol: ${NO_SUCH:-1e-3}}")
    assert (config.xla.model_name, config.verify.rtol) == ("a: [b] #c-${NAME}", 1e-3)


def test_overrides(read, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    text = CLEAN + "gate: {metrics: [{name: UAS, data: d, floor: 0.5}]}"
    changes = ["myelin=none", "output=o", "gate.metrics.0.floor=.9", "source.shapes.x=[1, null]"]
    config = read(text, [*changes, "verify.rtol="])
    assert (config.myelin.components, config.myelin.weights) == ((), "float16")
    assert (config.output, config.verify.rtol) == (str(tmp_path.parent / "o"), 1e-4)
    assert (config.gate.metrics[0].name, config.gate.metrics[0].floor) == ("uas", 0.9)
    assert config.source.shapes == {"x": (1, None)}
    with pytest.raises(ConfigError, match=r"--set verify\.rtoll: .*did you mean 'rtol'"):
        read(CLEAN, ["verify.rtoll=1"])


def test_an_empty_limit_on_the_command_line_is_refused(read):
    with pytest.raises(ConfigError, match="floor is empty"):
        read(GATED % "floor: 0.9", ["gate.metrics.0.floor="])


def test_columns_text_and_targets(read, tmp_path):
    changes = ["source.columns.x=a, b", "source.text.pooling=MEAN", "myelin.targets=darwin-aarch64"]
    config = read(LEAST, changes)
    assert (config.source.columns, config.source.text.pooling) == ({"x": ("a", "b")}, "mean")
    assert config.myelin.targets == ("darwin-aarch64",)
    for text, tokenizer in [("none", "none"), ("off", "none"), ("t.json", f"{tmp_path}/t.json")]:
        assert (
            read(f"source: {{model: m, text: {text}}}\noutput: o").source.text.tokenizer
            == tokenizer
        )
    (raw,) = read_configs({"source": {"model": "m", "columns": {"x": [0, 1]}}, "output": "o"})
    assert raw.check().source.columns == {"x": ("0", "1")}


def test_models_share_defaults(read, tmp_path):
    first, second = read(
        "output: all\nverify: {rtol: 0.5}\nmodels:\n"
        "- &first {name: a, source: m, verify: {atol: 0.25}}\n"
        "- {<<: *first, name: b, output: own}\n"
    )
    assert (first.output, second.output) == (str(tmp_path / "all" / "a"), str(tmp_path / "own"))
    assert (second.name, second.verify.rtol, second.verify.atol) == ("b", 0.5, 0.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("rtol", "rtoll"),
            "c.yaml:8: verify.rtoll: unknown key; did you mean 'rtol'",
        ),
        (CLEAN + "name: again", "c.yaml:10: duplicate key 'name', first given at"),
        (CLEAN + "rtol: 1", "c.yaml:10: rtol: unknown key; did you mean it under 'verify'"),
        (CLEAN.replace("output", "  output"), "did you mean it at the top level"),
        (CLEAN.replace("0.00001", "0,1"), "c.yaml:8: verify.rtol: expected a number"),
        (CLEAN.replace("0.00001", "-1"), "c.yaml:8: verify.rtol: expected greater than or equal"),
        (CLEAN.replace("0.00001", "nan"), "c.yaml:8: verify.rtol: expected a finite number"),
        (CLEAN.replace("float16", "flaot16"), "c.yaml:6: myelin.weights: 'flaot16' is not known"),
        (CLEAN.replace("build", "${NO_SUCH}"), "c.yaml:9: output: ${NO_SUCH} is not set"),
        (LEAST + "xla: {platforms: cpu, gpu}", "c.yaml:3: xla.gpu: unknown key"),
        (LEAST + "xla: {platforms: [cdua]}", "did you mean 'cuda'"),
        (LEAST + "xla: {platforms: [gpu]}", "expected one of cpu, cuda"),
        (LEAST + "xla: {platforms: []}", "expected at least one"),
        (LEAST + "myelin: {targets: x86_64_v3}", "did you mean 'x86-64-v3'"),
        (LEAST + "gate: {waive: signature}", "did you mean 'signatures'"),
        (GATED % "floor:", "c.yaml:3: gate.metrics.0: floor is empty"),
        (GATED % "floor: 0.9, margin: null", "margin is empty"),
        (GATED % "floor: '${NO_SUCH:-}'", "floor: expected a number"),
        (GATED % "margin: 2", "accuracy lies between 0 and 1"),
        (GATED % "floor: -1", "never below 0"),
        (GATED % "classes: [a, b, a]", "names 'a' twice"),
        ("source: {model: m, columns: {x: []}}\noutput: o", "x: expected at least one"),
        ("source: {model: m, text: {pooling: maen}}\noutput: o", "did you mean 'mean'"),
        ("source: {model: m, text: {tokenizer: none, pooling: cls}}\noutput: o", "has no effect"),
        ("source: m\noutput: s3://key:secret@b/o", "output: holds a password"),
        (LEAST + "name: ../up", "c.yaml:3: name: a name cannot hold '/'"),
        (LEAST + "verify: {cases: [*.npz]}", "put a value that starts with * in quotes"),
        (LEAST + "---\n" + LEAST, "c.yaml:3: a second document"),
        (LEAST + "name: !!python/object:os.system x", "c.yaml:3: the tag"),
        ("source: {saved_model: m, max_age: 3 months}\noutput: o", "expected a duration"),
        ("source: {tags: a}\noutput: o", "c.yaml:1: source: needs model"),
        ("source: m", "c.yaml: output: is missing"),
        ("", "expected keys and values"),
        ("a: [1\nb: 2", "c.yaml:2: is not valid YAML"),
        ("name: é".encode("latin-1"), "c.yaml:1: is not valid utf-8"),
        (LEAST.encode("utf-16-le"), "save it as UTF-8"),
        ("models: [{name: a}, {name: a}]", "two models are named 'a'"),
        pytest.param("#" * 300_000, "the limit is 262,144", id="size"),
        pytest.param("a: " + "[" * 2000, "deeper than the limit of 32", id="depth"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(2000)),
            "deeper than the limit of 32",
            id="alias depth",
        ),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(20)),
            "more than the limit of 100,000 values",
            id="alias growth",
        ),
        ("a: &a [*a]", "c.yaml:1: is not valid YAML: found undefined alias"),
    ],
)
def test_faults_name_their_place(read, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        read(text)


def test_all_faults_come_at_once(read):
    with pytest.raises(ConfigError) as caught:
        read(CLEAN.replace("rtol", "rtoll").replace("float16", "f16").replace("output", "ouput"))
    assert len(str(caught.value).splitlines()) == 1 + 4


def test_cases_are_files_folders_and_globs(tmp_path, model):
    home = tmp_path / "run [1]"
    for name in ("a.npz", "more/b.npz", "more/notes.txt", "deep/er/c.npz"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).touch()
    path = home / "c.yaml"
    path.write_text("source: ../model\noutput: o\nverify: {cases: [a.npz, more/, '**/*.npz']}")
    (entry,) = read_configs(path)
    assert [case.name for case in resolve_job(entry).options.verify.cases] == [
        "a.npz",
        "b.npz",
        "c.npz",
    ]
    (entry,) = read_configs(path, ["verify.cases=none/*.npz"])
    with pytest.raises(ConfigError, match=r"no \.npz or \.conllu file matches"):
        resolve_job(entry)


def test_the_published_schema_is_current_and_takes_the_examples():
    schema = json.loads((ROOT / "configs" / "schema.json").read_text())
    assert schema == config_schema(), "run: python -m cellmill.pipeline.schema >configs/schema.json"
    validator = jsonschema.Draft202012Validator(schema)
    files = [*ROOT.glob("configs/*.yaml"), *ROOT.glob("examples/*/*.yaml")]
    many = "output: o\nverify: {rtol: 1e-5}\nmodels: [{name: a, source: m, xla: none}]"
    for text in [CLEAN, many, *map(Path.read_text, files)]:
        validator.validate(yaml.safe_load(text))
    for wrong in [CLEAN.replace("rtol", "rtoll"), CLEAN.replace("float16", "f16"), "source: m"]:
        assert not validator.is_valid(yaml.safe_load(wrong))


def test_every_key_is_in_the_manual():
    manual = (ROOT / "docs" / "config.md").read_text()
    sections = [Config, *Section.__subclasses__()]
    keys = {key for section in sections for key in section.model_fields}
    assert {key for key in keys if not re.search(rf"`([\w.]+\.)?{key}[`.]", manual)} == set()


def test_an_output_among_the_models_assets_is_refused(model):
    """Each version would hold all earlier ones, as assets."""
    (entry,) = read_configs({"source": str(model), "output": str(model / "assets" / "out")})
    with pytest.raises(ConfigError, match="lies in the model's assets"):
        resolve_job(entry)


@pytest.mark.parametrize("indent", ["  ", "\t", "\xa0\xa0"])
@pytest.mark.parametrize(
    ("written", "value"),
    [
        ('"a\tb:\xa0c"', "a\tb:\xa0c"),
        ('"a\\\tb"', "a\tb"),
        ("'\ta,\xa0b\t'", "\ta,\xa0b\t"),
        ("a\tb-\xa0c\t# comment", "a\tb-\xa0c"),
        ("[a\tb,\tc]", ["a\tb", "c"]),
        ("\ue000a\ue001", "\ue000a\ue001"),
        ("|\n@@a:\tb\n@@c\xa0d\n", "a:\tb\nc\xa0d\n"),
        (">-\n@@a\tb\n@@c\n", "a\tb c"),
    ],
)
def test_no_value_loses_its_tabs_or_no_break_spaces(indent, written, value):
    text = f"outer:\n@key:\t{written}\n@next: 1".replace("@", indent)
    assert parse_yaml(text, "here") == {"outer": {"key": value, "next": "1"}}


def test_a_block_keeps_its_leading_tabs():
    text = "outer:\n  key: |\n    a\n    \tb\n"
    assert parse_yaml(text, "here") == yaml.safe_load(text) == {"outer": {"key": "a\n\tb\n"}}


def test_anchors_may_be_reused_and_every_merge_counts():
    text = "[&a {x: 0}, &a {x: 1, y: 1}, &b {y: 2, z: 2}, {<<: *a, <<: *b, own: 3, x: 3}]"
    merged = parse_yaml(text, "here")[-1]
    assert list(merged.items()) == [("own", "3"), ("x", "3"), ("y", "1"), ("z", "2")]

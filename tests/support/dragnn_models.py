"""Small DRAGNN models for tests: specs, source folders, and annotators without a bundle."""

import json
import shutil
from pathlib import Path

import numpy as np
from checkpoint_files import write_checkpoint
from shared_data import ROOT
from uncut import reference_runner

from cellmill.frontends.dragnn.loading import load_dragnn
from cellmill.runtime.dragnn.annotator import Annotator
from cellmill.specs.sentences import Token

RECORDED = ROOT / "tests" / "specs" / "data"
AVERAGE = "/ExponentialMovingAverage"
DYNAMIC = "DynamicComponentBuilder"
EXTRACTOR = "bulk_component.BulkFeatureExtractorComponentBuilder"
IDS = "bulk_component.BulkFeatureIdExtractorComponentBuilder"
ANNOTATOR = "bulk_component.BulkAnnotatorComponentBuilder"


def fixed(name, fml, dim=3):
    return f'fixed_feature {{ name: "{name}" fml: "{fml}" embedding_dim: {dim} }}'


def link(name, source, layer, fml="input.focus", translator="identity", dim=-1, size=None):
    sized = "" if size is None else f"size: {size} "
    return (
        f'linked_feature {{ name: "{name}" fml: "{fml}" {sized}embedding_dim: {dim} '
        f'source_component: "{source}" source_translator: "{translator}" source_layer: "{layer}" }}'
    )


def component(name, unit, *parts, system="shift-only", builder=DYNAMIC, **parameters):
    given = " ".join(f'parameters {{ key: "{k}" value: "{v}" }}' for k, v in parameters.items())
    lines = [
        f'name: "{name}"',
        f'transition_system {{ registered_name: "{system}" }}',
        *parts,
        f'network_unit {{ registered_name: "{unit}" {given} }}',
        'backend { registered_name: "SyntaxNetComponent" }',
        f'component_builder {{ registered_name: "{builder}" }}',
    ]
    return "component {\n  " + "\n  ".join(lines) + "\n}\n"


def random_weights(shapes):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}


def types_of(weights):
    return {name: (value.dtype.name, value.shape) for name, value in weights.items()}


def write_spec(folder: Path, spec: str) -> Path:
    """A spec with the tests' lexicons beside it."""
    shutil.copytree(RECORDED / "lexicons", folder, dirs_exist_ok=True)
    shutil.copyfile(folder / "word-map", folder / "known-word-map")
    (folder / "spec.textproto").write_text(spec, encoding="utf-8")
    return folder / "spec.textproto"


def write_source(folder: Path, spec: str, weights, version) -> Path:
    """A model as the CoNLL 2017 parsers were published."""
    write_spec(folder, spec)
    write_checkpoint(folder / "checkpoint", dict(sorted(weights.items())), version)
    return folder


def interpreted(spec_path: Path, weights, graph=None) -> Annotator:
    spec, model = load_dragnn(spec_path, types_of(weights), graph, [])
    bundle = spec_path.parent / "bundle"
    (bundle / "resources").mkdir(parents=True, exist_ok=True)
    for name, path in model.resources.items():
        shutil.copy(path, bundle / "resources" / name)
    values = {name: weights[variable.key] for name, variable in model.variables.items()}
    runners = {name: reference_runner(f, values.get) for name, f in model.functions.items()}
    return Annotator(spec, bundle, runners)


def recorded(name):
    """The spec and the weights of a model that the original has run."""
    spec = (RECORDED / name / "recipe.textproto").read_text(encoding="utf-8")
    unit = 'BiaffineDigraphNetwork"'
    spec = spec.replace(unit, unit + ' parameters { key: "edition" value: "2017" }')
    return spec, dict(np.load(RECORDED / name / "weights.npz"))


def recorded_results(name):
    return json.loads((RECORDED / name / "expected.json").read_bytes())


def recorded_sentences():
    sentences = json.loads((RECORDED / "sentences.json").read_bytes())
    return [
        [Token(piece.rstrip(" "), spacing=" " * piece.endswith(" ")) for piece in pieces]
        for pieces in sentences
    ]

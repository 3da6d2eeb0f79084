# ruff: noqa: B905, UP020
"""Records what the original DRAGNN computes with tiny models. It needs that package's Python 2.7.

    python2.7 record.py features bulk segmenter

Each folder's recipe is built by the original, with lexicons from lexicon.conllu. The weights are
random, which makes the model try disallowed actions far more often than a trained one does.
"""

import io
import json
import os
import shutil
import sys

import numpy as np
import tensorflow as tf
from dragnn.protos import spec_pb2
from dragnn.python import (
    biaffine_units,  # noqa: F401
    bulk_component,  # noqa: F401
    component,
    graph_builder,
    lexicon,
    load_dragnn_cc_impl,  # noqa: F401
    spec_builder,
    wrapped_units,  # noqa: F401
)
from google.protobuf import text_format
from syntaxnet import load_parser_ops, sentence_pb2  # noqa: F401

HERE = os.path.dirname(os.path.abspath(__file__))
MORPHOLOGIES = [[], [("Number", "Sing")], [("Number", "Plur"), ("Case", "Nom")], [("Abbr", "on")]]
MORPHOLOGY_MAP = "4\nNumber=Sing 4\nCase=Nom 3\nAbbr=on 2\nUnused=on 1\n"
MORE_RESOURCES = {
    "known-word-map": "word-map",
    "lc-word-map": "lcword-map",
    "morph-label-set": "morph-label-set",
    "morphology-map": "morphology-map",
}


def build_lexicons():
    lexicon.build_lexicon(
        "", os.path.join(HERE, "lexicon.conllu"), lexicon_char_ngram_include_terminators=True
    )
    os.remove("category-map")
    with open("morphology-map", "w") as out:
        out.write(MORPHOLOGY_MAP)
    with tf.python_io.TFRecordWriter("morph-label-set") as out:
        for pairs in MORPHOLOGIES:
            label = sentence_pb2.TokenMorphology()
            for name, value in pairs:
                label.attribute.add(name=name, value=value)
            out.write(label.SerializeToString())
    usual = lexicon.create_lexicon_context

    def context_with_more(path):
        context = usual(path)
        for name, file in sorted(MORE_RESOURCES.items()):
            context.input.add(name=name).part.add(file_pattern=file)
        return context

    lexicon.create_lexicon_context = context_with_more


def sentence_of(pieces, by_character):
    """Each piece is a word with the space after it."""
    text = "".join(pieces)
    sentence, start = sentence_pb2.Sentence(text=text), 0
    for piece in text if by_character else pieces:
        word = piece if by_character else piece.rstrip(" ")
        sentence.token.add(word=word, start=start, end=start + len(word.encode("utf-8")) - 1)
        start += len(piece.encode("utf-8"))
    return sentence.SerializeToString()


def described(token):
    pairs = token.Extensions[sentence_pb2.TokenMorphology.morphology].attribute
    morphology = "|".join(pair.name + "=" + pair.value for pair in pairs)
    return [token.word, token.tag, token.category, morphology, token.head + 1, token.label]


def build(spec):
    """The annotation nodes, and every layer by `component/layer`."""
    states, usual = [], component.NetworkState
    component.NetworkState = lambda: states.append(usual()) or states[-1]
    nodes = graph_builder.MasterBuilder(spec, spec_pb2.GridPoint()).add_annotation()
    component.NetworkState = usual
    return nodes, {
        each.name + "/" + name: stored.bulk_tensor
        for each, state in zip(spec.component, states)
        for name, stored in state.activations.items()
    }


def record(name, session):
    folder = os.path.join(HERE, name)
    with open(os.path.join(folder, "recipe.textproto")) as recipe:
        spec = text_format.Parse(recipe.read(), spec_pb2.MasterSpec())
    with tf.Graph().as_default():
        spec_builder.complete_master_spec(spec, None, "")
    nodes, layers = build(spec)
    session.run(tf.global_variables_initializer())
    random, weights = np.random.RandomState(1), {}
    for variable in tf.trainable_variables():
        if variable.dtype.base_dtype == tf.float32:
            # Small biases let the choices vary with the input.
            scale = 0.1 if "bias" in variable.op.name else 0.7
            value = random.normal(0, scale, variable.get_shape().as_list())
            weights[variable.op.name] = session.run(variable.assign(value))
    by_character = spec.component[0].transition_system.registered_name.startswith("binary")
    with io.open(os.path.join(HERE, "sentences.json"), encoding="utf-8") as sentences:
        inputs = [sentence_of(pieces, by_character) for pieces in json.load(sentences)]
    results = [
        session.run([nodes["annotations"], layers], {nodes["input_batch"]: [x]}) for x in inputs
    ]
    expected = {
        "sizes": [
            [each.num_actions] + [channel.vocabulary_size for channel in each.fixed_feature]
            for each in spec.component
        ],
        "tokens": [
            [described(token) for token in sentence_pb2.Sentence.FromString(result[0]).token]
            for result, _ in results
        ],
    }
    with open(os.path.join(folder, "expected.json"), "w") as out:
        json.dump(expected, out, sort_keys=True)
    np.savez_compressed(os.path.join(folder, "weights.npz"), **weights)
    joined = {key: np.concatenate([each[key].ravel() for _, each in results]) for key in layers}
    np.savez_compressed(os.path.join(folder, "layers.npz"), **joined)


def main():
    lexicons = os.path.join(HERE, "lexicons")
    shutil.rmtree(lexicons, ignore_errors=True)
    os.mkdir(lexicons)
    os.chdir(lexicons)
    build_lexicons()
    for name in sys.argv[1:]:
        with tf.Graph().as_default(), tf.Session() as session:
            record(name, session)


if __name__ == "__main__":
    main()

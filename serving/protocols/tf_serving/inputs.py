"""From the JSON of a request to arrays, or to tf.Example messages."""

from __future__ import annotations

from typing import Any

from ....graph.dtypes import Array
from ....protos.example_pb2 import Example, Feature
from ...calls import sentences
from ...calls.endpoint import TEXT, Endpoint
from ...errors import RequestError, check_count
from ...models.servable import Servable
from ..documents import bytes_of, is_base64, malformed, quoted, type_name
from ..json_tensors import array_of
from .methods import records_of


def signature_name(document: dict[str, Any]) -> str:
    name = document.get("signature_name", "")
    if type(name) is not str:
        problem = "not formatted correctly. 'signature_name' key must be a string value."
        raise malformed(document, problem)
    return name


def endpoint_for(document: dict[str, Any], servable: Servable) -> Endpoint:
    """A model that takes text gets plain strings as that."""
    if servable.text is None:
        return servable.endpoint(signature_name(document))
    given = document.get("instances", document.get("inputs"))
    first = given[0] if type(given) is list and given else given
    names = [TEXT] if type(first) is str else first if type(first) is dict else ()
    return servable.endpoint(signature_name(document), names)


def _sentences_of(value: Any) -> Array:
    if type(value) is not list:
        raise malformed(value, "is not a list of sentences")
    check_count(len(value))
    for item in value:
        words = item if type(item) is list else [item]
        if not all(type(word) is str for word in words):
            raise malformed(item, "is not a sentence: give its text, or a list of its words")
        try:
            "".join(words).encode()
        except UnicodeError:
            raise malformed(item, "is not UTF-8") from None
    return sentences.vector_of(value)


def _only_input(endpoint: Endpoint, key: str, wanted: str) -> str:
    """The input that a request means if it names none."""
    names = endpoint.signature.inputs
    if len(names) == 1:
        return next(iter(names))
    if len(required := names.keys() - endpoint.defaults.keys()) == 1:
        return required.pop()
    raise RequestError(
        f"{key} is a plain value/list, but expecting {wanted}, as the signature has the inputs "
        f"{list(names)}"
    )


def _columns_of_rows(rows: list[Any], endpoint: Endpoint) -> dict[str, Any]:
    if type(rows[0]) is not dict or is_base64(rows[0]):
        return {_only_input(endpoint, "instances", "list of objects"): rows}
    known = endpoint.signature.inputs
    names = [name for name in known if name in rows[0] or name not in endpoint.defaults]
    wanted = set(names)
    for place, row in enumerate(rows):
        if type(row) is not dict:
            raise RequestError(
                f"Expecting object but got {type_name(row)} at item {place} of input list"
            )
        if row.keys() != wanted:
            where = f"Failed to process element: {place} of 'instances' list. JSON object:"
            if unknown := [name for name in row if name not in known]:
                raise RequestError(f"{where} does not have named input: {unknown[0]}")
            raise RequestError(f"{where} {quoted(row)} keys must be equal to: {','.join(names)}")
    return {name: [row[name] for row in rows] for name in names}


def _columns(given: Any, endpoint: Endpoint) -> dict[str, Any]:
    if type(given) is not dict or is_base64(given):
        return {_only_input(endpoint, "inputs", "an object"): given}
    known = endpoint.signature.inputs
    for name in known:
        # TensorFlow Serving passes over other keys here. But one may be a misspelt optional input.
        if name not in given and (name not in endpoint.defaults or given.keys() - known.keys()):
            raise RequestError(f"Missing named input: {name} in 'inputs' object.")
    return {name: given[name] for name in known if name in given}


def predict_inputs(document: dict[str, Any], endpoint: Endpoint) -> dict[str, Array]:
    """The arrays of a `:predict` request, in row or column form."""
    if "instances" in document:
        rows = document["instances"]
        if "inputs" in document:
            problem = "expecting only one of 'inputs' or 'instances' keys to exist"
            raise malformed(document, f"Not formatted correctly {problem}")
        if type(rows) is not list:
            raise malformed(document, "Expecting 'instances' to be an list/array")
        if not rows:
            raise malformed(document, "No values in 'instances' array")
        columns = _columns_of_rows(rows, endpoint)
    elif "inputs" in document:
        columns = _columns(document["inputs"], endpoint)
    else:
        raise RequestError("Missing 'inputs' or 'instances' key")
    if endpoint.pad:
        return {sentences.INPUT: _sentences_of(columns[sentences.INPUT])}
    specs = endpoint.signature.inputs
    for name, value in columns.items():
        try:
            columns[name] = array_of(value, specs[name].dtype)
        except RequestError as cause:
            raise RequestError(f"Failed to process input: {name}. {cause}", cause.code) from None
    return columns


def _kind_of(name: str, item: Any) -> str:
    if type(item) is float:
        return "float"
    if type(item) in (int, bool):
        if not -(2**63) <= item < 2**63:
            raise RequestError(
                f"Feature: {name} has the element {item}. Only int64_t is supported."
            )
        return "int64"
    if type(item) is str or is_base64(item):
        return "bytes"
    raise RequestError(f"Feature: {name} has element with unexpected JSON type: {type_name(item)}")


def _fill(feature: Feature, name: str, items: list[Any]) -> None:
    """As in TensorFlow Serving, how a number is written decides its kind: 1 is not 1.0."""
    kinds = list(dict.fromkeys(_kind_of(name, item) for item in items))
    if kinds[1:]:
        raise RequestError(f"Unexpected element type in feature: {name} expecting type: {kinds[0]}")
    if kinds == ["float"]:
        feature.float_list.value.extend(items)
    elif kinds == ["int64"]:
        feature.int64_list.value.extend(map(int, items))
    elif kinds:
        feature.bytes_list.value.extend(map(bytes_of, items))


def example_of(value: Any) -> Example:
    if type(value) is not dict:
        raise RequestError(f"Example must be JSON object but got JSON {type_name(value)}")
    example = Example()
    for name, content in value.items():
        try:
            feature = example.features.feature[name]
        except ValueError:
            raise malformed(name, "is not UTF-8") from None
        _fill(feature, name, content if type(content) is list else [content])
    return example


def example_records(document: dict[str, Any], max_bytes: int) -> Array:
    """The serialized examples of a `:classify` or `:regress` request."""
    context = example_of(document["context"]) if "context" in document else None
    if "examples" not in document:
        raise malformed(document, "key 'examples' is expected and was not found")
    examples = document["examples"]
    if type(examples) is not list:
        raise malformed(document, "Expecting 'examples' value to be an list/array")
    if not examples:
        raise malformed(document, "'examples' value is an empty array")
    check_count(len(examples))
    return records_of(list(map(example_of, examples)), context, max_bytes)

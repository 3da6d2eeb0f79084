"""Modules that this JAX does not write: those of older ones, and faulty ones."""

import math

import numpy as np
import pytest
from jaxlib.mlir.dialects import stablehlo

from cellmill.backends.reference.interpreter import Interpreter
from cellmill.base.errors import ModelError
from cellmill.frontends.stablehlo.parsing import parse
from cellmill.frontends.stablehlo.translation import call_module
from cellmill.graph.builder import Builder

X = np.array([0.5, -2, 3, 1], "float32")
F = "tensor<4xf32>"
SCALARS = "(tensor<f32>, tensor<f32>) -> tensor<i1>"


def run(body, more="", result=F):
    text = f"func.func @main(%x: {F}) -> {result} {{ {body}\n return %y : {result} }}\n{more}"
    artifact = stablehlo.serialize_portable_artifact_str(text, stablehlo.get_current_version())
    b = Builder()
    cell = b.finish(call_module(b, parse(artifact), ["cpu"], [b.input("float32", [4])]))
    return Interpreter(cell, {}.__getitem__).run([X], {})[0]


def sorting(comparator):
    return f"""%y = "stablehlo.sort"(%x) <{{dimension = 0 : i64}}> ({{
        ^bb0(%a: tensor<f32>, %b: tensor<f32>): {comparator}
        stablehlo.return %c : tensor<i1> }}) : ({F}) -> {F}"""


@pytest.mark.parametrize("name", ["erf", "tan", "sinh", "asinh"])
def test_functions_as_custom_calls(name):
    attributes = "{mhlo.attributes = {}, mhlo.version = 1 : i64}"
    found = run(f"%y = stablehlo.custom_call @mhlo.{name}(%x) {attributes} : ({F}) -> {F}")
    np.testing.assert_allclose(found, list(map(getattr(math, name), X)), 1e-5)


def test_top_k_as_a_custom_call():
    body = f"""%v, %y = stablehlo.custom_call @mhlo.topk(%x)
        {{mhlo.attributes = {{k = 2 : i64, largest = true}}, mhlo.version = 1 : i64}}
        : ({F}) -> (tensor<2xf32>, tensor<2xi32>)"""
    assert run(body, result="tensor<2xi32>").tolist() == [2, 3]


def test_a_comparator_is_understood_or_refused():
    assert run(sorting(f"%c = stablehlo.compare GT, %a, %b : {SCALARS}")).tolist() == [
        3,
        1,
        0.5,
        -2,
    ]
    by_size = "%p = stablehlo.abs %a : tensor<f32>\n %q = stablehlo.abs %b : tensor<f32>\n"
    with pytest.raises(ModelError, match=r"stablehlo\.sort: its comparator must order by"):
        run(sorting(f"{by_size} %c = stablehlo.compare LT, %p, %q : {SCALARS}"))


def test_a_users_composite_is_its_decomposition_whatever_its_name():
    body = f'%y = stablehlo.composite "my.erf" %x {{decomposition = @f}} : ({F}) -> {F}'
    negation = (
        f"func.func @f(%x: {F}) -> {F} {{ %y = stablehlo.negate %x : {F}\n return %y : {F} }}"
    )
    assert run(body, negation).tolist() == (-X).tolist()


def calling_twice(name, callee):
    call = f"func.call @{callee}"
    return f"""func.func @{name}(%x: {F}) -> {F} {{ %m = {call}(%x) : ({F}) -> {F}
        %y = {call}(%m) : ({F}) -> {F}\n return %y : {F} }}\n"""


def test_endless_and_exponential_calls_are_refused():
    body = f"%y = func.call @f0(%x) : ({F}) -> {F}"
    with pytest.raises(ModelError, match="nested deeper than the limit"):
        run(body, calling_twice("f0", "f0"))
    chain = "".join(calling_twice(f"f{n}", f"f{n + 1}") for n in range(40))
    with pytest.raises(ModelError, match="more than 1,000,000 ops"):
        run(body, f"{chain} func.func @f40(%x: {F}) -> {F} {{ return %x : {F} }}")

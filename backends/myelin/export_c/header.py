"""The C header of an exported model: a checked, typed function for each signature."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ....graph import dtypes
from ....graph.ir import Constraint, Value, symbols_of
from ....graph.sizes import Atom, Dim, Size
from .. import abi
from ..targets import Target

# The weights start with a digest of the code and their layout, so no other file is taken for them.
TAG_BYTES = 16

_C_TYPES = {
    **{name: f"{name}_t" for name in dtypes.INTEGERS},
    **{"float32": "float", "float64": "double", "bool": "bool"},
    **{"float16": "uint16_t", "bfloat16": "uint16_t"},
}
# Those of each level that GCC and Clang can ask about.
_CPU_FEATURES = {
    "x86-64-v2": ("sse4.2", "popcnt"),
    "x86-64-v3": ("avx2", "fma", "bmi", "bmi2"),
    "x86-64-v4": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
    "x86-64-v3-vnni": ("avx2", "fma", "bmi", "bmi2", "avxvnni"),
    "x86-64-v4-vnni": ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni"),
}


@dataclass(frozen=True)
class Entry:
    """A signature that is one compiled cell."""

    name: str
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]
    states: Mapping[str, Value]
    constraints: Sequence[Constraint]
    cell: str
    operands: Sequence[int]  # each of the cell's inputs, as a place among the inputs and states
    results: Sequence[int]  # each output and new state, as a place among the cell's outputs


@dataclass(frozen=True)
class Code:
    """What the header needs to know of a compiled cell."""

    prefix: str
    symbols: Sequence[str]
    variables: Sequence[str]
    checks: Sequence[str]


@dataclass(frozen=True)
class Weights:
    """The layout of the weights file."""

    tag: bytes
    size: int
    offsets: Mapping[str, int]
    embedded: bool


def identifiers(names: Iterable[str], prefix: str) -> dict[str, str]:
    """A distinct C name for each. None holds `__`, so the header's own names can."""
    chosen: dict[str, str] = {}
    for name in names:
        plain = candidate = re.sub("[^A-Za-z0-9]+", "_", f"{prefix}_{name}").rstrip("_")
        number = 1
        while candidate in chosen.values() or candidate == prefix:
            number += 1
            candidate = f"{plain}_{number}"
        chosen[name] = candidate
    return chosen


def _quoted(text: str | bytes) -> str:
    """A string literal that is safe in a comment too."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    safe = [32 <= byte < 127 and byte not in b'"\\*?' for byte in data]
    escaped = (chr(byte) if ok else f"\\{byte:03o}" for byte, ok in zip(data, safe, strict=True))
    return f'"{"".join(escaped)}"'


def _type(value: Value) -> str:
    return _C_TYPES[value.dtype]


def _bytes(value: Value) -> int:
    return value.fixed_size * dtypes.to_numpy(value.dtype).itemsize


class Header:
    """Writes the header's text, and numbers its error messages along the way."""

    def __init__(
        self,
        name: str,
        target: Target,
        entries: Sequence[Entry],
        code: Mapping[str, Code],
        weights: Weights,
    ) -> None:
        self._name, self._target, self._weights = name, target, weights
        self._entries, self._code = entries, code
        self._functions = identifiers([entry.name for entry in entries], f"{name}_run")
        self._states = {key: value for entry in entries for key, value in entry.states.items()}
        self._fields = identifiers(self._states, "state")
        self._messages = ["no error"]

    def _status(self, message: str) -> int:
        if message not in self._messages:
            self._messages.append(message)
        return self._messages.index(message)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, str):
            return atom
        return f"{self._name}__{atom.function}({self._size(atom.left)}, {self._size(atom.right)})"

    def _size(self, dim: Dim) -> str:
        if not isinstance(dim, Size) or dim.name:
            return str(dim)
        terms = [[str(coefficient), *map(self._atom, atoms)] for atoms, coefficient in dim.terms]
        return f"({' + '.join(' * '.join(term) for term in terms)})"

    def _preamble(self) -> str:
        name, weights = self._name, self._weights
        tests = [
            f'__builtin_cpu_supports("{f}")' for f in _CPU_FEATURES.get(self._target.level, ())
        ]
        source = f"extern const unsigned char {name}_weights[];"
        if not weights.embedded:
            source = (
                f"/* Map {name}.weights, or read it into memory from aligned_alloc(64, ...). */"
            )
        return f"""\
/* Written by cellmill export-c. Link with {name}.o, which is for {self._target.name}.
 *
 * Arrays are contiguous and in row-major order, and no output may overlap another array.
 * 16-bit floats are passed as their bits. Threads may share the weights and nothing else.
 * A call returns 0, or a status that {name}_error explains; its outputs are then undefined. */
#ifndef {name}__H
#define {name}__H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {{
#endif

#define {name}_WEIGHTS_BYTES ((size_t){weights.size})
{source}

/* Whether this processor runs the code. */
static inline bool {name}_supported(void) {{
  return {" && ".join(tests) or "true"};
}}

static inline bool {name}__own(const void *weights) {{
  return weights && (uintptr_t)weights % {abi.ALIGNMENT} == 0 &&
         !memcmp(weights, {_quoted(weights.tag)}, {TAG_BYTES});
}}
static inline int64_t {name}__max(int64_t a, int64_t b) {{ return a > b ? a : b; }}
static inline int64_t {name}__min(int64_t a, int64_t b) {{ return a < b ? a : b; }}
static inline int64_t {name}__floordiv(int64_t a, int64_t b) {{
  return b ? a / b - (a % b && (a < 0) != (b < 0)) : 0;
}}
"""

    def _weights_check(self) -> str:
        status = self._status("the weights are not this model's, or not aligned to 64 bytes")
        return f"if (!{self._name}__own(weights)) return {status};"

    def _state(self) -> str:
        if not self._states:
            return ""
        fields, copies = [], []
        for key, value in self._states.items():
            field, count = self._fields[key], max(1, value.fixed_size)
            fields.append(f"  {_type(value)} {field}[{count}];\n")
            start = f"(const char *)weights + {self._weights.offsets[key]}"
            copies.append(f"  memcpy(state->{field}, {start}, {_bytes(value)});\n")
        return f"""
/* What the model keeps between calls. A call that fails leaves it as it was. */
typedef struct {{
{"".join(fields)}}} {self._name}_state;

/* Gives the state the values that the model was saved with. */
static inline int {self._name}_reset(const void *weights, {self._name}_state *state) {{
  {self._weights_check()}
{"".join(copies)}  return 0;
}}
"""

    def _size_checks(self, entry: Entry, symbols: Sequence[str]) -> list[str]:
        tests = {f"!{self._name}_supported()": f"this processor is not {self._target.level}"}
        for symbol in symbols:
            tests[f"{symbol} < 0 || {symbol} >= {abi.TOO_LARGE}"] = "a size is out of range"
        for rule in entry.constraints:
            test = f"!({self._size(rule.left)} {rule.relation} {self._size(rule.right)})"
            tests[test] = f"{rule.reason} needs {rule.left} {rule.relation} {rule.right}"
        return [f"if ({test}) return {self._status(message)};" for test, message in tests.items()]

    def _frame(self, entry: Entry, names: Mapping[str, Mapping[str, str]]) -> list[str]:
        """The words of the cell's frame. New states go to the start of the workspace."""
        code, at = self._code[entry.cell], 0
        given = [*names["in"].values(), *(f"state->{self._fields[key]}" for key in entry.states)]
        made = list(names["out"].values())
        for value in entry.states.values():
            made.append(f"(memory + {at})")
            at += abi.aligned(_bytes(value))
        arrays = [given[place] for place in entry.operands]
        arrays += [array for _, array in sorted(zip(entry.results, made, strict=True))]
        words = ["0"] * abi.FIXED_WORDS
        words[abi.ARENA] = f"(intptr_t)memory + {at}"
        words += [*code.symbols, *(f"(intptr_t){array}" for array in arrays)]
        return words + [f"(intptr_t)weights + {self._weights.offsets[v]}" for v in code.variables]

    def _signature(self, entry: Entry) -> str:
        name, code, function = self._name, self._code[entry.cell], self._functions[entry.name]
        measure = function.replace(f"{name}_run", f"{name}_workspace", 1)
        helper = function.replace(f"{name}_run", f"{name}__measure", 1)
        arrays = {"in": entry.inputs, "out": entry.outputs}
        names = {side: identifiers(values, side) for side, values in arrays.items()}
        symbols = symbols_of(entry.inputs.values())
        counts = [f"int64_t {symbol}" for symbol in symbols]

        parameters = ["const void *weights", "void *workspace", "size_t workspace_bytes"]
        parameters += [*[f"{name}_state *state"] * bool(entry.states), *counts]
        notes = []
        for side, values in arrays.items():
            for key, value in values.items():
                parameters.append(f"{'const ' * (side == 'in')}{_type(value)} *{names[side][key]}")
                notes.append(f" *   {names[side][key]}: {value}, named {_quoted(key)}\n")
        unused = [f"(void){array};" for array in names["in"].values()]

        keeps, at = [], 0
        for key, value in entry.states.items():
            keeps.append(f"memcpy(state->{self._fields[key]}, memory + {at}, {_bytes(value)});")
            at += abi.aligned(_bytes(value))
        measuring = [
            *self._size_checks(entry, symbols),
            f"const int64_t frame[] = {{{', '.join(['0'] * abi.FIXED_WORDS + [*code.symbols])}}};",
            f"const int64_t arena = {code.prefix}_arena(frame);",
            f"if (arena >= {abi.TOO_LARGE}) return {self._status('a size is out of range')};",
            f"*bytes = (size_t)arena + {at + abi.ALIGNMENT};",
        ]
        measured = f"{helper}({', '.join([*symbols, '&bytes'])})"
        statuses = ", ".join(map(str, [0, *map(self._status, code.checks)]))
        running = [
            f"static const int statuses[] = {{{statuses}}};",
            "size_t bytes = 0;",
            f"int status = {measured};",
            "if (status) return status;",
            self._weights_check(),
            f"if (!workspace || workspace_bytes < bytes) "
            f"return {self._status('the workspace is too small')};",
            f"char *memory = (char *)workspace + -(uintptr_t)workspace % {abi.ALIGNMENT};",
            "const int64_t frame[] = {",
            *(f"    {word}," for word in self._frame(entry, names)),
            "};",
            *unused,
            f"status = statuses[{code.prefix}_run(frame)];",
            *(f"if (!status) {keep}" for keep in keeps),
        ]
        indented, listed = "\n  ".join, ",\n    ".join
        return f"""
int64_t {code.prefix}_arena(const int64_t *frame);
int32_t {code.prefix}_run(const int64_t *frame);

static inline int {helper}({", ".join([*counts, "size_t *bytes"])}) {{
  {indented(measuring)}
  return 0;
}}

/* The bytes of workspace that a call with these sizes needs, or 0 if it would be refused. */
static inline size_t {measure}({", ".join(counts) or "void"}) {{
  size_t bytes = 0;
  return {measured} ? 0 : bytes;
}}

/* The signature {_quoted(entry.name)}.
{"".join(notes)} */
static inline int {function}(
    {listed(parameters)}) {{
  {indented(running)}
  return status;
}}
"""

    def text(self) -> str:
        body = self._preamble() + self._state() + "".join(map(self._signature, self._entries))
        messages = "".join(f"      {_quoted(message)},\n" for message in self._messages)
        return f"""{body}
static inline const char *{self._name}_error(int status) {{
  static const char *const messages[] = {{
{messages}  }};
  return status >= 0 && status < {len(self._messages)} ? messages[status] : "unknown status";
}}

#ifdef __cplusplus
}}
#endif
#endif
"""

"""Converts a StableHLO module to primitives op by op, and lists all that cannot be converted."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Sequence

from ...base.errors import ModelError, listed, printable
from ...graph import dtypes
from ...graph.builder import Builder
from ...graph.ir import Value
from ...graph.nn.complex_numbers import Complex
from . import ops  # noqa: F401 - fills the table
from .inlining import inlined
from .module import TOKEN, HloBlock, HloModule, HloType, Instruction, Name
from .op import ENTRIES, ON_COMPLEX, HloOp, Tensor

_MAX_LISTED = 200
# These say where and how an op runs, and change no result.
_ANNOTATIONS = frozenset(
    {"mhlo.sharding", "sdy.sharding", "mhlo.frontend_attributes", "xla_shape", "result_layout"}
)
_CALLING = frozenset(
    {"api_version", "has_side_effect", "called_computations", "backend_config"}
    | {"operand_layouts", "result_layouts", "output_operand_aliases"}
)
_REASONS = {
    r"rng.*|@.*rng_bit_generator": "its random numbers differ from one platform to another",
    r"@.*callback.*|@tf\.call_tf_function|send|recv|infeed|outfeed": (
        "it calls code that is not in the module"
    ),
    r"all_.*|collective_.*|reduce_scatter|(replica|partition)_id|sdy\.manual.*|@SPMD.*": (
        "it needs several devices. JaxExport the function for one"
    ),
    r"@(lapack|blas|cu|hip).*|@(Eigh|Qr|LuDecomposition)|cholesky|triangular_solve": (
        "matrix decompositions and solvers are not supported"
    ),
    r"@(tpu_custom_call|mosaic.*|.*triton.*)": "it is a kernel for one accelerator",
}
# Scopes that JAX opens itself: transformations, control flow and an einsum's subscripts.
_PLUMBING = re.compile(
    r".*[()].*|.*->.*|while|body|cond|branch_\d+_fun|closed_call|checkpoint|remat2?|rematted_.*|"
)
# What an op with the wrong number, rank or kind of operands makes its handler raise.
_MALFORMED = (ValueError, IndexError, KeyError, TypeError, ArithmeticError)


class UnsupportedModuleError(ModelError):
    """The error that lists everything in a module that cannot be converted."""

    def __init__(self, problems: Sequence[str]) -> None:
        self.problems = list(problems)
        super().__init__(listed("the model cannot be converted:", problems, _MAX_LISTED))

    def __reduce__(self) -> tuple[type, tuple[list[str]]]:
        return type(self), (self.problems,)


class _Noted(Exception):
    """A block has no results, for reasons that are already among the problems."""


def layer_of(location: str) -> str:
    """The named scopes around an op. Failing those, the name of its JAX primitive."""
    *scopes, primitive = re.sub(r"\[.*", "", location, flags=re.DOTALL).split("/")
    layer = "/".join(scope for scope in scopes if not _PLUMBING.fullmatch(scope))
    return layer or ("" if "(" in primitive else primitive)


def _objection(instruction: Instruction) -> str | None:
    """What is wrong with an op, whatever its operands are."""
    kind = instruction.kind
    if kind not in ENTRIES:
        reasons = (why for pattern, why in _REASONS.items() if re.fullmatch(pattern, kind))
        return next(reasons, "it is not supported")
    known = ENTRIES[kind].attributes | _ANNOTATIONS | (_CALLING if kind[0] == "@" else set())
    faults = [f"the attribute {name}" for name in instruction.attrs if name not in known]
    types = dict.fromkeys(each.dtype for each in instruction.types)
    faults += [f"the type {dtype}" for dtype in types if dtype not in dtypes.TENSORS]
    return "; ".join(f"{fault} is not supported" for fault in faults) or None


class Translator:
    def __init__(self, b: Builder, main: HloBlock, weights: Collection[Value]) -> None:
        self.b = b
        self.weights = weights
        self.tensors: dict[Name, Tensor] = {}
        self.makers = {name: each for each in main.walk() for name in each.results}
        self.problems: dict[tuple[str, str], dict[str, None]] = {}  # by op and reason: the layers

    def run(
        self, block: HloBlock, arguments: Sequence[Tensor], *, lifted: bool = False
    ) -> list[Tensor]:
        """A block's results. If `lifted`, a block for scalars is applied to whole tensors."""
        self.tensors.update(zip(block.arguments, arguments, strict=True))
        failed = False
        for instruction in block.instructions:
            for name in instruction.results:  # a block may run more than once
                self.tensors.pop(name, None)
            with self.b.origin(printable(layer_of(instruction.location))):
                failed |= not self._step(instruction, lifted)
        if failed or not all(name in self.tensors for name in block.results):
            raise _Noted
        return [self.tensors[name] for name in block.results]

    def _note(self, instruction: Instruction, reason: str) -> None:
        layers = self.problems.setdefault((instruction.title, reason), {})
        layers[layer_of(instruction.location)] = None

    def _survey(self, instruction: Instruction) -> None:
        """Notes what is wrong inside an op that was not converted. Dead branches do not count."""
        regions = instruction.regions
        index = self.tensors.get(instruction.operands[0]) if instruction.kind == "case" else None
        chosen = self.b.known_size(index) if isinstance(index, Value) else None
        if isinstance(chosen, int):
            regions = (regions[chosen if 0 <= chosen < len(regions) else -1],)
        for region in regions:
            for inner in region.instructions:
                if reason := _objection(inner):
                    self._note(inner, reason)
                self._survey(inner)

    def _step(self, instruction: Instruction, lifted: bool) -> bool:
        reason = _objection(instruction)
        if not reason and lifted and not ENTRIES[instruction.kind].is_elementwise:
            reason = "it is not supported in a function that combines or compares elements"
        if not reason and all(name in self.tensors for name in instruction.operands):
            try:
                results = self._convert(instruction)
                for name, x, declared in zip(
                    instruction.results, results, instruction.types, strict=True
                ):
                    self.tensors[name] = x if lifted else self.fitted(x, declared, "a result")
                return True
            except _Noted:
                pass
            except ModelError as error:
                reason = str(error)
            except _MALFORMED as error:
                reason = f"its operands or attributes do not fit ({error})"
        if reason:
            self._note(instruction, reason)
        self._survey(instruction)
        return False

    def _convert(self, instruction: Instruction) -> Sequence[Tensor]:
        op = HloOp(instruction, [self.tensors[name] for name in instruction.operands], self.b, self)
        entry, types = ENTRIES[op.kind], [x.dtype for x in (*op.inputs, *instruction.types)]
        handler = entry.handler
        if any(dtype.startswith("complex") for dtype in types):
            handler = _by_parts if entry.is_linear else ON_COMPLEX.get(op.kind, handler)
        results = handler(op)
        return results if isinstance(results, Sequence) else [results]

    def fitted(self, x: Tensor, declared: HloType, what: str) -> Tensor:
        """Requires a tensor to have the type that the module declares."""
        if x.dtype != declared.dtype or x.rank != len(declared.shape):
            raise ModelError(
                f"{what} is {x.dtype}{list(x.shape)}, "
                f"but the module declares {declared.dtype}{list(declared.shape)}"
            )
        pairs = zip(x.shape, declared.shape, strict=True)
        shape = [have if want is None else want for have, want in pairs]
        if isinstance(x, Value):
            return self.b.coerce(x, shape, "the JAX function")
        return Complex(*(self.b.coerce(p, shape, "the JAX function") for p in (x.real, x.imag)))

    def listed_problems(self) -> list[str]:
        lines = []
        for (title, reason), layers in self.problems.items():
            first, *others = [layer for layer in layers if layer] or [""]
            place = f" in {first}" if first else ""
            more = f" and {len(others):,} more" if others else ""
            lines.append(printable(f"{title}{place}{more}: {reason}"))
        return lines


def _by_parts(op: HloOp) -> Complex:
    parts = [
        [getattr(x, part) if isinstance(x, Complex) else x for x in op.inputs]
        for part in ("real", "imag")
    ]
    results = [ENTRIES[op.kind].handler(dataclasses.replace(op, inputs=each)) for each in parts]
    real, imag = (x for x in results if isinstance(x, Value))
    return Complex(real, imag)


def parameter_types(module: HloModule, platforms: Sequence[str]) -> list[HloType]:
    """The types of the arguments that a caller gives."""
    types = module.functions["main"].types[len(platforms) > 1 :]
    return [each for each in types if each != TOKEN]


def call_module(
    b: Builder, module: HloModule, platforms: Sequence[str], arguments: Sequence[Tensor]
) -> list[Tensor]:
    """Adds a module's work to a graph. Of several platforms' code, that for the CPU is taken."""
    main, wanted = inlined(module, ENTRIES), parameter_types(module, platforms)
    if len(arguments) != len(wanted):
        raise ModelError(f"the module takes {len(wanted)} arguments, but gets {len(arguments)}")
    translator = Translator(b, main, set(b.finish([]).variables.values()))
    pairs = enumerate(zip(arguments, wanted, strict=True))
    given = [translator.fitted(x, declared, f"argument {place}") for place, (x, declared) in pairs]
    if len(platforms) > 1:
        names = [name.lower() for name in platforms]
        given.insert(
            0, b.constant(names.index("cpu") if "cpu" in names else 0, main.types[0].dtype)
        )
    # A token only orders effects, and each op that has any is refused.
    token, rest = b.constant(False), iter(given)
    try:
        results = translator.run(main, [token if t == TOKEN else next(rest) for t in main.types])
    except _Noted:
        raise UnsupportedModuleError(translator.listed_problems()) from None
    return [x for x in results if x is not token]

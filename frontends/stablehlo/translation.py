"""Converts a StableHLO module to primitives op by op, and lists all that cannot be converted."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from ...base.errors import ModelError, printable
from ...graph import dtypes
from ...graph.builder import Builder
from ...graph.ir import Value
from ..op_table import Unsupported, componentwise
from .inlining import inlined
from .module import TOKEN, HloBlock, HloModule, HloType, Instruction, Name
from .op import ELEMENTWISE, LINEAR, ON_COMPLEX, OPS, HloOp, Tensor

# These say where and how an op runs, and change no result.
_ANNOTATIONS = frozenset(
    {"mhlo.sharding", "sdy.sharding", "mhlo.frontend_attributes", "xla_shape", "result_layout"}
)
_CALLING = frozenset(
    {"api_version", "has_side_effect", "called_computations", "backend_config"}
    | {"operand_layouts", "result_layouts", "output_operand_aliases"}
)
# An accuracy that names no tolerance. Every function is computed as well as the back end can.
_BEST_EFFORT = re.compile(r"mode<(DEFAULT|HIGHEST)>")
# Scopes that JAX opens itself: transformations, control flow and an einsum's subscripts.
_PLUMBING = re.compile(
    r".*[()].*|.*->.*|while|body|cond|branch_\d+_fun|closed_call|checkpoint|remat2?|rematted_.*|"
)
# What an op with the wrong number, rank or kind of operands makes its handler raise.
_MALFORMED = (ValueError, IndexError, KeyError, TypeError, ArithmeticError)


class _Noted(Exception):
    """A block has no results, for reasons that are already among the problems."""


def layer_of(location: str) -> str:
    """The named scopes around an op. Failing those, the name of its JAX primitive."""
    *scopes, primitive = re.sub(r"\[.*", "", location, flags=re.DOTALL).split("/")
    layer = "/".join(scope for scope in scopes if not _PLUMBING.fullmatch(scope))
    return layer or ("" if "(" in primitive else primitive)


def _objection(instruction: Instruction) -> str | None:
    """What is wrong with an op, whatever its operands are."""
    ignored = _ANNOTATIONS | (_CALLING if instruction.kind[0] == "@" else set())
    attrs = {name: value for name, value in instruction.attrs.items() if name not in ignored}
    if _BEST_EFFORT.search(attrs.get("result_accuracy", "")):
        del attrs["result_accuracy"]
    types = dict.fromkeys(
        each.dtype for each in instruction.types if each.dtype not in dtypes.TENSORS
    )
    faults = OPS.objections(instruction.kind, attrs)
    return "; ".join(faults or (f"the type {dtype} is not supported" for dtype in types)) or None


class Translator:
    def __init__(self, b: Builder, main: HloBlock, weights: Collection[Value]) -> None:
        self.b = b
        self.weights = weights
        self.tensors: dict[Name, Tensor] = {}
        self.makers = {name: each for each in main.walk() for name in each.results}
        self.problems = Unsupported()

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
        self.problems.add(instruction.title, layer_of(instruction.location), reason)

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
        if not reason and lifted and instruction.kind not in ELEMENTWISE:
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
        kind, inputs = instruction.kind, [self.tensors[name] for name in instruction.operands]
        op = HloOp(kind, instruction.attrs, inputs, self.b, instruction, self)
        handler = OPS.built_in[kind].handler
        if any(x.dtype.startswith("complex") for x in (*inputs, *instruction.types)):
            handler = componentwise(handler) if kind in LINEAR else ON_COMPLEX.get(kind, handler)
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
        return x.map(lambda part: self.b.coerce(part, shape, "the JAX function"))


def parameter_types(module: HloModule, platforms: Sequence[str]) -> list[HloType]:
    """The types of the arguments that a caller gives."""
    types = module.functions["main"].types[len(platforms) > 1 :]
    return [each for each in types if each != TOKEN]


def call_module(
    b: Builder, module: HloModule, platforms: Sequence[str], arguments: Sequence[Tensor]
) -> list[Tensor]:
    """Adds a module's work to a graph. Of several platforms' code, that for the CPU is taken."""
    main, wanted = inlined(module, OPS.built_in), parameter_types(module, platforms)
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
        raise translator.problems.error() from None
    return [x for x in results if x is not token]

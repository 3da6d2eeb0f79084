"""The code between kernels: sizes, addresses, and control flow.

Each block of steps is a function of the frame. The arena begins with a header of words: the indices
of loops, the offsets of slots of symbolic size, and a count of each product's runs.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from ....bundle.artifacts import PackedWeight
from ....graph.ir import Cell
from ....graph.sizes import Dim
from .. import abi, threads
from ..passes.batches import find_batches
from ..schedule import steps
from ..schedule.arena import Arena
from ..schedule.expressions import Buffer, Load
from ..schedule.labels import label
from ..schedule.steps import Block, Step
from ..schedule.trees import Trees
from ..targets import Target
from ..writer import SCALARS, Index, Module, i64
from . import attention, denormals, entries, maps, products, reductions, sharing, sorting, trees
from .forms import form_of
from .kernel import TURN, Address, Kernel, in_memory
from .sized import Sized

# LLVM's time grows faster than the length of a function.
_STEPS_PER_FUNCTION = 32
# With more steps than this, compile time matters more than the last nanoseconds of each.
_MANY_STEPS = 256

_EMITTERS: dict[type[Step], Callable[[Kernel, Any], None]] = {
    steps.Map: maps.emit_map,
    steps.Scatter: maps.emit_scatter,
    steps.Reduce: reductions.emit_reduce,
    steps.Cumulate: reductions.emit_cumulate,
    steps.Product: products.emit_product,
    steps.WinogradProduct: products.emit_product,
    steps.Attention: attention.emit_attention,
    steps.Sort: sorting.emit_sort,
    Trees: trees.emit_trees,
}


class Program:
    """The module for one cell and target, and the tables that its caller needs."""

    def __init__(
        self, cell: Cell, block: Block, arena: Arena, target: Target, profile: bool
    ) -> None:
        self.module, self.arena = Module(target), arena
        self.variables: dict[str, int] = {}
        self.packed_weights: dict[Buffer, PackedWeight] = {}
        # By `form_of` a step: the kernel, its name, and the buffers of the step that it was for.
        self.kernels: dict[Hashable, tuple[Kernel, str, list[Buffer]]] = {}
        self.checks: dict[str, int] = {}
        self.labels: list[str] | None = [] if profile else None
        self.is_parallel = self.can_cancel = False
        self.symbols = {name: word for word, name in enumerate(cell.symbols, abi.FIXED_WORDS)}
        self._cell, self._block = cell, block
        self._first = {"input": abi.FIXED_WORDS + len(self.symbols)}
        self._first["output"] = self._first["input"] + len(cell.graph.inputs)
        self._first["variable"] = self._first["output"] + len(cell.graph.outputs)
        every = list(steps.walk(block))
        self.module.streams = products.weights_stream(every)
        self.is_long = len(every) > _MANY_STEPS
        loops = [step for step in every if isinstance(step, steps.Loop)]
        self.chunks = {loop.chunk for loop in loops}
        keys: list[Hashable] = [name for loop in loops for name in (loop.index, loop.chunk_start)]
        keys += [slot for slot, size in enumerate(arena.sizes) if not isinstance(size, int)]
        keys += [step for step in every if isinstance(step, steps.Product)]
        self.header = {key: word for word, key in enumerate(keys)}
        self.offsets: dict[int, int] = {}
        self._fixed_bytes = abi.aligned(8 * len(keys))
        for slot, size in enumerate(arena.sizes):
            if isinstance(size, int):
                self.offsets[slot] = self._fixed_bytes
                self._fixed_bytes = min(self._fixed_bytes + abi.aligned(size), abi.TOO_LARGE)

    def frame_word(self, buffer: Buffer) -> int:
        if buffer.kind in ("input", "output"):
            return self._first[buffer.kind] + int(buffer.source)
        name = buffer.source
        if buffer.kind == "packed":
            if buffer not in self.packed_weights:
                self.packed_weights[buffer] = buffer.source()
            name = self.packed_weights[buffer].name
        return self._first["variable"] + self.variables.setdefault(name, len(self.variables))

    def function(self, block: Block) -> str:
        code = _Driver(self)
        if len(block) <= _STEPS_PER_FUNCTION:
            for step in block:
                code.run(step)
        else:
            size = _STEPS_PER_FUNCTION
            while len(block) > size * _STEPS_PER_FUNCTION:
                size *= _STEPS_PER_FUNCTION
            for start in range(0, len(block), size):
                code.run_block(block[start : start + size])
        # Beside steps that stream their weights, these few instructions are not worth LLVM's time.
        body = ("optnone " if self.is_long or self.module.streams else "") + code.body("ret i32 0")
        return self.module.function("steps", "i32", "ptr %frame", body)

    def _lay_out(self, code: _Driver, record: bool) -> Index:
        total: Index = self._fixed_bytes
        for slot, size in enumerate(self.arena.sizes):
            if slot in self.header:
                if record:
                    code.do(f"store i64 {total}, ptr {code.header(slot)}")
                room = code.maximum(code.size(size, saturating=not record), 0)
                room = code.add(code.minimum(room, abi.TOO_LARGE), abi.ALIGNMENT - 1)
                total = code.add(total, code.pure(f"and i64 {room}, {-abi.ALIGNMENT}"))
                total = code.minimum(total, abi.TOO_LARGE)
        return total

    def text(self, prefix: str) -> str:
        module, measuring, running = self.module, _Driver(self), _Driver(self)
        body = measuring.body(f"ret i64 {self._lay_out(measuring, record=False)}")
        measure = module.function("measure", "i64", "ptr %frame", body)
        self._lay_out(running, record=True)
        call = f"%status = call i32 {self.function(self._block)}(ptr %frame)"
        denormals.flushed_call(running, call)
        run = module.function("run", "i32", "ptr %frame", running.body("ret i32 %status"))
        if self.is_parallel:
            denormals.define_flushed(module)
            module.add(sharing.SPLIT + threads.RUNTIME)
            if batches := find_batches(self._cell):
                words = self._first["variable"] + len(self.variables)
                measure, run = entries.by_parts(module, self._cell, batches, words, measure, run)
        entries.export(module, prefix, measure, run)
        return module.text()


class _Driver(Sized):
    """The function that runs a block of steps, by calling their kernels."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.module)
        self._program = program

    # The indices and offsets that a function reads do not change while it runs.

    def header(self, key: Hashable) -> str:
        return self.address(self.frame(abi.ARENA), self._program.header[key])

    def symbol(self, name: str) -> str:
        if name in self._program.symbols:
            return self.frame(self._program.symbols[name], "i64")
        return self.pure(f"load i64, ptr {self.header(name)}")

    def _pointer(self, buffer: Buffer, offset: Dim) -> str:
        program = self._program
        if buffer.kind == "constant":
            base = program.module.constant(buffer.source)
        elif buffer.kind == "temporary":
            slot = program.arena.slots[buffer]
            start: Index | None = program.offsets.get(slot)
            if start is None:
                start = self.pure(f"load i64, ptr {self.header(slot)}")
            base = self.address(self.frame(abi.ARENA), start, "i8")
        else:
            base = self.frame(program.frame_word(buffer))
        return self.address(base, self.size(offset), SCALARS[in_memory(buffer.dtype)])

    def _scalar(self, load: Load) -> str:
        return self.read(self._pointer(load.buffer.root, load.offset), in_memory(load.dtype)).name

    def _is(self, wanted: bool, flag: Load) -> str:
        return self.get(f"icmp {'ne' if wanted else 'eq'} i8 {self._scalar(flag)}, 0")

    def _leave_if_cancelled(self) -> None:
        self._program.can_cancel = self._program.labels is None
        with self.when(self.pure(f"trunc i64 {self.frame(abi.CANCEL, 'i64')} to i1")):
            flag = self.address(self.frame(abi.CANCEL), -1, "i8")
            value = self.get(f"load atomic i64, ptr {flag} monotonic, align 8")
            self.leave_if(self.compare("ne", value, 0), f"i32 {abi.CANCELLED}")

    def run_block(self, block: Block) -> None:
        if block:
            status = self.get(f"call i32 {self._program.function(block)}(ptr %frame)")
            self.leave_if(self.get(f"icmp ne i32 {status}, 0"), f"i32 {status}")

    def run(self, step: Step) -> None:
        if isinstance(step, steps.Check):
            checks = self._program.checks
            number = checks.setdefault(step.message, len(checks) + 1)
            self.leave_if(self._is(False, step.flag), f"i32 {number}")
        elif isinstance(step, steps.Branch):
            taken = self._is(True, step.flag)
            not_taken = self.get(f"xor i1 {taken}, 1")
            for condition, block in ((taken, step.then), (not_taken, step.otherwise)):
                with self.when(condition):
                    self.run_block(block)
        elif isinstance(step, steps.While):
            again = self.fresh()
            self.do(f"br label %{again}")
            self.label(again)
            self._leave_if_cancelled()
            self.run_block(step.test)
            with self.when(self._is(True, step.flag)):
                self.run_block(step.body)
                self.do(f"br label %{again}")
                self.label(self.fresh())
        elif isinstance(step, steps.Loop):
            self._loop(step)
        else:
            self._launch(step)

    def _loop(self, step: steps.Loop) -> None:
        length = self.size(step.length)
        iterations = (
            length
            if step.iterations is None
            else self.minimum(self._scalar(step.iterations), length)
        )
        chunk = self.size(step.chunk)
        with self.loop(0, iterations, 1, [i64(0)]) as loop:
            self._leave_if_cancelled()
            index = self.sub(self.sub(length, 1), loop.index) if step.reverse else loop.index
            if step.prelude:
                refill = loop.values[0].name
                due = self.compare("eq", loop.index, refill)
                with self.when(due):
                    ahead = self.minimum(loop.index, self.sub(length, chunk))
                    start = self.sub(self.sub(length, chunk), ahead) if step.reverse else ahead
                    self.do(f"store i64 {start}, ptr {self.header(step.chunk_start)}")
                    self.run_block(step.prelude)
                loop.values = [i64(self.choose(due, self.add(refill, chunk), refill))]
            self.do(f"store i64 {index}, ptr {self.header(step.index)}")
            self.run_block(step.body)

    def _launch(self, step: Step) -> None:
        program, (form, buffers) = self._program, form_of(step)
        if form not in program.kernels:
            kernel = Kernel(program.module, program.is_long)
            _EMITTERS[type(step)](kernel, step)
            program.kernels[form] = kernel, kernel.define(type(step).__name__.lower()), buffers
        kernel, function, written_for = program.kernels[form]
        own = dict(zip(written_for, buffers, strict=True))
        arguments = self.early(f"alloca [{len(kernel.arguments)} x i64]")
        for place, argument in enumerate(kernel.arguments):
            if isinstance(argument, Address):
                buffer = own.get(argument.buffer, argument.buffer)
                value = f"ptr {self._pointer(buffer, argument.offset)}"
            elif argument == TURN:
                value = f"i64 {self.add(self.read(self.header(step), 'int64').name, 1)}"
                self.do(f"store {value}, ptr {self.header(step)}")
            else:
                value = f"i64 {self.size(argument)}"
            self.do(f"store {value}, ptr {self.address(arguments, place)}")
        call = f"call void {function}(ptr {arguments}, i64 0, i64 1)"
        if kernel.tasks != 1:
            program.is_parallel = True
            spare = self.size(kernel.spare_work)
            job = f"ptr {function}, ptr {arguments}, i64 {self.size(kernel.tasks)}, i64 {spare}"
            call = f"call void @split(ptr %frame, {job})"
        if program.labels is None:
            self.do(call)
            return
        counter = self.address(self.frame(abi.TICKS), len(program.labels))
        program.labels.append(label(step, program.chunks))
        before = self.get("call i64 @llvm.readcyclecounter()")
        self.do(call)
        elapsed = self.sub(self.get("call i64 @llvm.readcyclecounter()"), before)
        self.get(f"atomicrmw add ptr {counter}, i64 {elapsed} monotonic")

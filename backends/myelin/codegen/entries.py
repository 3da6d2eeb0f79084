"""The two exported functions. If samples are independent, they run a batch a part at a time."""

from __future__ import annotations

from ....graph import dtypes, sizes
from ....graph.ir import Cell
from .. import abi
from ..passes.batches import Batches
from ..writer import Function, Index, Module
from .kernel import PARALLEL_WORK
from .sized import Sized
from .tiles import BLOCK_ROWS, STREAMING_ROWS

# The arena for a part of a batch should fit the second-level cache, beside some weights.
_CACHE_BYTES = 256 * 1024
# With fewer rows, a product's time is that of reading its matrix.
_FEWEST_ROWS = 8
# From this many samples a thread on, an uneven split leaves little idle time.
_UNEVEN_SAMPLES = 6
# These functions run once for a whole batch, so they are not worth LLVM's time.
_RARE = "optnone "


def export(module: Module, prefix: str, measure: str, run: str) -> None:
    """Gives `measure` and `run` the public names that `abi` describes."""
    for result, name, function in (("i64", "arena", measure), ("i32", "run", run)):
        code = Function(module)
        value = code.get(f"tail call {result} {function}(ptr %frame)")
        body = code.body(f"ret {result} {value}")
        module.add(f"define {result} @{prefix}_{name}(ptr %frame) nounwind {body}")


class _Cutter(Sized):
    """Writes the code that cuts a batch into parts for the threads.

    Each worker has a share of the samples and a room in the arena, and does a part at a time.
    A room holds a status, a copy of the frame, and the arena of one part.
    """

    def __init__(
        self, module: Module, cell: Cell, batches: Batches, words: int, measure: str
    ) -> None:
        super().__init__(module)
        self._cell, self._batches, self._words, self._measure = cell, batches, words, measure
        self._sizes = {name: word for word, name in enumerate(cell.symbols, abi.FIXED_WORDS)}
        self._head = abi.aligned(8 * (1 + words))
        self.samples = self.symbol(batches.symbol)

    def symbol(self, name: str) -> str:
        return self.frame(self._sizes[name], "i64")

    def _quotient(self, a: Index, b: Index) -> Index:
        return self.divmod(a, self.maximum(b, 1))[0]

    def _remainder(self, a: Index, b: Index) -> Index:
        return self.divmod(a, self.maximum(b, 1))[1]

    def _ceiling(self, a: Index, b: Index) -> Index:
        return self._quotient(self.add(a, self.sub(self.maximum(b, 1), 1)), b)

    def _arena_for(self, samples: Index) -> str:
        frame = self.early(f"alloca [{abi.FIXED_WORDS + len(self._sizes)} x i64]")
        for name, word in self._sizes.items():
            value = samples if name == self._batches.symbol else self.symbol(name)
            self.do(f"store i64 {value}, ptr {self.address(frame, word)}")
        return self.get(f"call i64 {self._measure}(ptr {frame})")

    def _samples_for(self, rows: int) -> Index:
        """The samples that give the weights of large products this many rows, on average.

        So a classifier's last layer, with one row a sample, does not hold the whole batch together.
        """
        wanted = self.size(self._batches.weights * rows)
        return self.maximum(self._ceiling(wanted, self.size(self._batches.products)), 1)

    def define_plan(self) -> str:
        """A function that stores the four numbers that `plan` reads."""
        threads = self.pure(f"call i64 @cellmill_threads(ptr {self.frame(abi.POOL)})")
        busy = self._ceiling(PARALLEL_WORK * self.module.lanes // 2, self.size(self._batches.work))
        fewest = self.maximum(self._samples_for(_FEWEST_ROWS), busy)
        # Unless all threads get a share, and about the same, they do better to split each step.
        if_even = self.compare("eq", self.divmod(self.samples, threads)[1], 0)
        fewest = self.choose(if_even, fewest, self.maximum(fewest, _UNEVEN_SAMPLES))
        enough = self.compare("sge", self._quotient(self.samples, fewest), threads)
        workers = self.choose(enough, threads, 1)
        share = self._ceiling(self.samples, workers)
        cache = self.mul(_CACHE_BYTES, self.choose(enough, 1, threads))
        rows = STREAMING_ROWS if self.module.streams else BLOCK_ROWS
        fits = self._quotient(cache, self._arena_for(1))
        parts = self._quotient(share, self.maximum(fits, self._samples_for(rows)))
        part = self._ceiling(share, parts)
        # A share's last part has fewer samples. It may need more room, for a loop's longer chunks.
        most: Index = self._arena_for(part)
        for count in (share, self._remainder(self.samples, share)):
            most = self.maximum(most, self._arena_for(self._remainder(count, part)))
        room = self.add(most, self._head)
        for place, value in enumerate((workers, share, part, room)):
            self.do(f"store i64 {value}, ptr {self.address('%plan', place)}")
        return self.module.function(
            "plan", "void", "ptr %frame, ptr %plan", _RARE + self.body("ret void")
        )

    def plan(self, function: str) -> None:
        plan = self.early("alloca [4 x i64]")
        self.do(f"call void {function}(ptr %frame, ptr {plan})")
        numbers = (self.read_word(plan, place) for place in range(4))
        self.workers, self.share, self.part, self.room = numbers
        self.alone = self.compare("eq", self.workers, 1)

    def leave_if_whole(self, result: str, function: str) -> None:
        """Calls `function` directly for a batch of one, where planning would add latency."""
        with self.when(self.compare("sle", self.samples, 1)):
            self.do(f"ret {result} {self.get(f'tail call {result} {function}(ptr %frame)')}")
            self.label(self.fresh())

    def room_of(self, worker: Index) -> str:
        return self.address(self.frame(abi.ARENA), self.mul(worker, self.room), "i8")

    def work_on(self, worker: str, run: str) -> None:
        room = self.room_of(worker)
        frame = self.address(room, 1)
        self.do(f"store i32 0, ptr {room}")
        with self.loop(0, self._words) as loop:
            word = self.read(self.address("%frame", loop.index), "int64")
            self.write(self.address(frame, loop.index), word)
        pool = self.pure(f"select i1 {self.alone}, ptr {self.frame(abi.POOL)}, ptr null")
        self.do(f"store ptr {pool}, ptr {self.address(frame, abi.POOL)}")
        arena = self.address(room, self._head, "i8")
        self.do(f"store ptr {arena}, ptr {self.address(frame, abi.ARENA)}")
        begin = self.mul(worker, self.share)
        count = self.minimum(self.share, self.sub(self.samples, begin))
        with self.loop(0, self._ceiling(self.maximum(count, 0), self.part)) as loop:
            done = self.mul(loop.index, self.part)
            self._point(
                frame, self.add(begin, done), self.minimum(self.part, self.sub(count, done))
            )
            status = self.get(f"call i32 {run}(ptr {frame})")
            self.do(f"store i32 {status}, ptr {room}")
            self.leave_if(self.get(f"icmp ne i32 {status}, 0"), "void")

    def _point(self, frame: str, first: Index, count: Index) -> None:
        symbol, graph = self._batches.symbol, self._cell.graph
        self.do(f"store i64 {count}, ptr {self.address(frame, self._sizes[symbol])}")
        arrays = (*graph.inputs, *graph.outputs)
        for word, value in enumerate(arrays, abi.FIXED_WORDS + len(self._sizes)):
            if symbol in sizes.symbols(value.shape):
                size = sizes.product(value.shape) * dtypes.to_numpy(value.dtype).itemsize
                skipped = self.mul(first, self.size(sizes.substitute(size, {symbol: 1})))
                start = self.address(self.frame(word), skipped, "i8")
                self.do(f"store ptr {start}, ptr {self.address(frame, word)}")


def by_parts(
    module: Module, cell: Cell, batches: Batches, words: int, measure: str, run: str
) -> tuple[str, str]:
    """Functions like `measure` and `run`, which call those for parts of the batch."""
    planning, measuring, working, running = (
        _Cutter(module, cell, batches, words, measure) for _ in range(4)
    )
    plan = planning.define_plan()

    measuring.leave_if_whole("i64", measure)
    measuring.plan(plan)
    total = measuring.minimum(measuring.mul(measuring.workers, measuring.room), abi.TOO_LARGE)
    measure_all = module.function(
        "measure", "i64", "ptr %frame", _RARE + measuring.body(f"ret i64 {total}")
    )

    working.plan(plan)
    working.work_on("%worker", run)
    task = module.function(
        "share", "void", "ptr %frame, i64 %worker", _RARE + working.body("ret void")
    )

    running.leave_if_whole("i32", run)
    running.plan(plan)
    pool = running.pure(f"select i1 {running.alone}, ptr null, ptr {running.frame(abi.POOL)}")
    running.do(
        f"call void @cellmill_parallel(ptr {pool}, ptr {task}, ptr %frame, i64 {running.workers})"
    )
    with running.loop(0, running.workers) as loop:
        status = running.read(running.room_of(loop.index), "int32")
        running.leave_if(running.get(f"icmp ne {status}, 0"), str(status))
    return measure_all, module.function("run", "i32", "ptr %frame", running.body("ret i32 0"))

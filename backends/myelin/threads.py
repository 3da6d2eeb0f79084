"""The pool of threads that compiled code splits large steps among.

`RUNTIME` defines `cellmill_parallel(pool, task, context, count)`. It calls `task(context, index)`
for each index, in any order, and returns when all are done. If the pool is null or has another
caller, it does them all itself.

The scheduler is native code inside each object that needs it, so a step is handed out without
Python. This module only starts the threads. An idle one spins briefly, since the next step is
usually close, and then sleeps in `read` on a pipe.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref

from .linker import Code

# How often an idle worker looks for a step before it sleeps: about 0.2 ms.
_WORKER_SPINS = 100_000
# How often the caller looks for the last piece before it lets a descheduled worker have its core.
_CALLER_SPINS = 20_000

# The words of a pool. After them come the bytes that wake the sleepers, one for each.
_FIELDS = (
    *("ticket", "pending", "task", "context", "busy", "sleepers", "stop", "threads"),
    *("read", "write", "reading_end", "writing_end", "sched_yield"),
)
# Begins each function below, and names the address of each word. LLVM drops the unused ones.
_ADDRESSES = "\n".join(
    f"%{name}.at = getelementptr i64, ptr %pool, i64 {place}"
    for place, name in enumerate((*_FIELDS, "bytes"))
)

# `ticket` counts the pieces that nobody has claimed, and `pending` those not yet finished. A
# step's task and context stay as they are while it has any, so whoever claims a piece may read
# them afterwards. A sleeper that misses a step costs time only: the caller does all that is left.
RUNTIME = f"""
define internal i1 @cellmill.help(ptr %pool) nounwind noinline {{
entry:
  {_ADDRESSES}
  %left = load atomic i64, ptr %ticket.at monotonic, align 8
  %any = icmp sgt i64 %left, 0
  br i1 %any, label %claim, label %none
claim:
  %index = sub i64 %left, 1
  %swap = cmpxchg ptr %ticket.at, i64 %left, i64 %index acquire monotonic
  %won = extractvalue {{ i64, i1 }} %swap, 1
  br i1 %won, label %work, label %again
work:
  %task = load ptr, ptr %task.at
  %context = load ptr, ptr %context.at
  call void %task(ptr %context, i64 %index)
  atomicrmw sub ptr %pending.at, i64 1 release
  br label %again
again:
  ret i1 true
none:
  ret i1 false
}}

define internal i64 @cellmill_threads(ptr %pool) nounwind {{
  {_ADDRESSES}
  %alone = icmp eq ptr %pool, null
  br i1 %alone, label %one, label %many
one:
  ret i64 1
many:
  %threads = load i64, ptr %threads.at
  ret i64 %threads
}}

define internal void @cellmill_parallel(ptr %pool, ptr %task, ptr %context, i64 %count)
    nounwind noinline {{
entry:
  {_ADDRESSES}
  %alone = icmp eq ptr %pool, null
  %small = icmp slt i64 %count, 2
  %plain = or i1 %alone, %small
  br i1 %plain, label %serial, label %take
take:
  %swap = cmpxchg ptr %busy.at, i64 0, i64 1 acquire monotonic
  %free = extractvalue {{ i64, i1 }} %swap, 1
  br i1 %free, label %post, label %serial
post:
  store ptr %task, ptr %task.at
  store ptr %context, ptr %context.at
  store atomic i64 %count, ptr %pending.at monotonic, align 8
  store atomic i64 %count, ptr %ticket.at release, align 8
  %asleep = atomicrmw xchg ptr %sleepers.at, i64 0 monotonic
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %work, label %wake
wake:
  %write = load ptr, ptr %write.at
  %pipe = load i32, ptr %writing_end.at
  call i64 %write(i32 %pipe, ptr %bytes.at, i64 %asleep)
  br label %work
work:
  %more = call i1 @cellmill.help(ptr %pool)
  br i1 %more, label %work, label %wait
wait:
  %spins = phi i64 [0, %work], [%spun, %spin], [0, %rest]
  %left = load atomic i64, ptr %pending.at acquire, align 8
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %release, label %spin
spin:
  %spun = add i64 %spins, 1
  %long = icmp ugt i64 %spins, {_CALLER_SPINS}
  br i1 %long, label %rest, label %wait
rest:
  %yield = load ptr, ptr %sched_yield.at
  call i32 %yield()
  br label %wait
release:
  store atomic i64 0, ptr %busy.at release, align 8
  ret void
serial:
  %index = phi i64 [0, %entry], [0, %take], [%next, %piece]
  %within = icmp slt i64 %index, %count
  br i1 %within, label %piece, label %done
piece:
  call void %task(ptr %context, i64 %index)
  %next = add i64 %index, 1
  br label %serial
done:
  ret void
}}

define weak void @cellmill_worker(ptr %pool) nounwind {{
entry:
  {_ADDRESSES}
  %byte = alloca i8
  br label %look
look:
  %spins = phi i64 [0, %entry], [0, %look], [%spun, %idle], [0, %sleep]
  %worked = call i1 @cellmill.help(ptr %pool)
  br i1 %worked, label %look, label %idle
idle:
  %spun = add i64 %spins, 1
  %long = icmp ugt i64 %spins, {_WORKER_SPINS}
  br i1 %long, label %sleep, label %look
sleep:
  %read = load ptr, ptr %read.at
  %pipe = load i32, ptr %reading_end.at
  atomicrmw add ptr %sleepers.at, i64 1 monotonic
  call i64 %read(i32 %pipe, ptr %byte, i64 1)
  %stop = load atomic i64, ptr %stop.at acquire, align 8
  %goes.on = icmp eq i64 %stop, 0
  br i1 %goes.on, label %look, label %done
done:
  ret void
}}
"""


class _Crew:
    """The workers and all that they touch. They keep it alive until the last has returned."""

    def __init__(self, code: Code, threads: int) -> None:
        self._code, self._threads = code, threads
        self._work = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("cellmill_worker"))
        self.words = (ctypes.c_uint64 * (len(_FIELDS) + threads))()
        self.start()

    def start(self) -> None:
        # File objects, so that the ends close with the crew, or when a forked child replaces them.
        reading, writing = os.pipe()
        self._pipe = os.fdopen(reading, "rb", 0), os.fdopen(writing, "wb", 0)
        values = {"threads": self._threads, "reading_end": reading, "writing_end": writing}
        for name in ("read", "write", "sched_yield"):
            values[name] = ctypes.cast(ctypes.CDLL(None)[name], ctypes.c_void_p).value or 0
        self.words[: len(_FIELDS)] = [values.get(name, 0) for name in _FIELDS]
        for _ in range(self._threads - 1):
            threading.Thread(target=self._serve, name="myelin", daemon=True).start()

    def _serve(self) -> None:
        self._work(self.words)

    def stop(self) -> None:
        self.words[_FIELDS.index("stop")] = 1
        self._pipe[1].close()

    def __del__(self) -> None:
        self.close()

    def close(self) -> None:
        for end in self._pipe:
            end.close()


class Pool:
    """`threads` threads, the caller among them. `address` is for `cellmill_parallel`."""

    def __init__(self, code: Code, threads: int) -> None:
        self._crew = _Crew(code, threads)
        self.address = ctypes.addressof(self._crew.words)
        # At exit a daemon thread may still be inside a call, so the pipe must stay open then.
        weakref.finalize(self, self._crew.stop).atexit = False
        _POOLS.add(self)

    def _restart(self) -> None:
        self._crew.close()
        self._crew.start()


_POOLS: weakref.WeakSet[Pool] = weakref.WeakSet()


def _after_fork() -> None:
    """A child has none of its parent's threads, and must not share the parent's pipes."""
    for pool in _POOLS:
        pool._restart()


os.register_at_fork(after_in_child=_after_fork)

"""Loops end when their call is cancelled, and products on the host obey `threads`."""

import threading

import numpy as np
import pytest
from myelin_cells import Sketch, compiled
from threadpoolctl import threadpool_info, threadpool_limits

from cellmill.backends.cancellation import Cancellation, Cancelled
from cellmill.backends.reference.interpreter import Interpreter


def interpreted(cell, variables):
    return Interpreter(cell, variables.__getitem__)


def while_positive(b, x):
    return b.while_loop([x], lambda now: b.lt(0, now[0]), lambda now: [b.mul(now[0], 0.5)])


def counted(b, x):
    trips = b.cast(x, "int64")
    return b.scan(
        1 << 60, [x], [], lambda _, now, __: ([b.mul(now[0], 0.0)], []), iterations=trips
    )[0]


@pytest.mark.parametrize("load", [compiled, interpreted])
@pytest.mark.parametrize("loop", [while_positive, counted])
def test_an_endless_loop_is_cancelled_and_the_next_call_is_not(load, loop):
    b = Sketch()
    executable = load(b.finish(loop(b, b.x())), {})
    with Cancellation() as cancellation, pytest.raises(Cancelled):
        threading.Timer(0.02, cancellation.cancel).start()
        executable.run([np.array(np.inf, np.float32)], {})
    assert executable.run([np.array(3, np.float32)], {})[0] == 0


def test_products_on_the_host_obey_threads():
    def threads():
        return min(each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas")

    b, seen = Sketch(), set()
    x = b.x(2, 2)
    cell = b.finish([b.matmul(x, x)])
    with threadpool_limits(2):
        Interpreter(cell, {}.get, lambda *_: seen.add(threads()), 1).run(b.inputs(cell, {}), {})
        assert (seen, threads()) == ({1}, 2)

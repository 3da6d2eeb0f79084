"""Random cells over every primitive and dtype, with symbolic, odd and empty sizes.

Rounding must not decide a comparison, so each value has a grade. Inputs lie on a coarse grid, one
step of arithmetic on them is still exact, and all else is rounded. Primitives that jump (floor,
comparisons, sorting) take only exact values.
"""

import math
import os
import random
from itertools import islice

import numpy as np

from cellmill.graph import dtypes, primitives, sizes
from cellmill.graph.builder import Builder, replaced
from cellmill.graph.emitter import ShapeError

GRID, EXACT, ROUNDED = range(3)
SUMS = {"matmul", "conv", "pool", "reduce", "cumulate", "scatter"}
SMOOTH = (primitives.FLOAT_UNARY - {"floor", "ceil", "round"}) | {"div", "pow", "atan2", "fft"}
KINDS = ["add", "mul", "max", "min"]
DTYPES = sorted(dtypes.COMPILED)
FLOATS, INTEGERS = sorted(dtypes.FLOATS), sorted(dtypes.INTEGERS)
NUMBERS = FLOATS + INTEGERS
SYMBOLS = [sizes.symbol("n0"), sizes.symbol("n1")]
# Sizes as padding, striding and cropping give them. Some have negative factors or parts.
FORMULAS = [
    lambda n: n + -n % 4,
    lambda n: n + -n % 3,
    lambda n: -n % 8,
    lambda n: -(-n // 2),
    lambda n: (n + 1) // 2,
    lambda n: 2 * n + 1,
    lambda n: n - n % 3,
    lambda n: sizes.maximum(n - 2, 0),
    lambda n: sizes.maximum(20 - n, 0),
    lambda n: sizes.minimum(n, 9),
    lambda n: -sizes.minimum(3 - n, 0),
]
SMALL = [0, *[1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33] * 3]
LARGE = [1, 3, 6, 13, 24, 31, 48, 64, 65, 100, 129, 257]


def seeds(first, count):
    """CELLMILL_FUZZ=N gives N times as many."""
    return range(first, first + count * int(os.environ.get("CELLMILL_FUZZ", "1")))


def random_array(generator, dtype, shape, *, extremes):
    numpy_type = dtypes.to_numpy(dtype)
    if dtype == "bool":
        return np.asarray(generator.random(shape) < 0.5)
    if dtype in dtypes.FLOATS:
        array = np.asarray(generator.integers(-12, 13, shape) / 4).astype(numpy_type)
        odd = [np.nan, np.inf, -np.inf, -0.0]
    else:
        low = -5 if dtype in dtypes.SIGNED else 0
        array = np.asarray(generator.integers(low, 12, shape)).astype(numpy_type)
        odd = [np.iinfo(numpy_type).min, np.iinfo(numpy_type).max, 70]
    if extremes:
        places = generator.random(shape) < min(0.2, 4 / max(array.size, 1))
        array[places] = generator.choice(np.array(odd, numpy_type), places.sum())
    return array


class GradingBuilder(Builder):
    def __init__(self):
        super().__init__()
        self.grades = {}
        self.used = set()

    def grade(self, value):
        return self.grades.get(value, GRID)

    def _record(self, op, inputs, results, attrs):
        grade = max(map(self.grade, inputs), default=GRID)
        kind = attrs.get("kind", attrs.get("mode", "add"))
        if op in SMOOTH or kind == "mul" or op in ("scan", "while", "cond"):
            grade = ROUNDED
        elif op in ("add", "sub", "mul") or (op in SUMS and kind == "add"):
            grade = min(grade + 1, ROUNDED)
        elif op == "cast" and inputs[0].dtype in dtypes.INTEGERS:
            grade = EXACT
        self.grades.update({value: grade for value in results if value.dtype in dtypes.FLOATS})
        self.used.update(inputs)

    def emit(self, op, inputs, dtype, shape, **attrs):
        result = super().emit(op, inputs, dtype, shape, **attrs)
        self._record(op, inputs, [result], attrs)
        return result

    def emit_many(self, op, inputs, types, **attrs):
        results = super().emit_many(op, inputs, types, **attrs)
        self._record(op, inputs, results, attrs)
        return results


class RandomCell:
    """Each `grow_*` method adds a few nodes, and gives the new values."""

    def __init__(self, seed, steps, *, large=False, formulas=False):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.builder, self.variables, self.pool, self.depth = GradingBuilder(), {}, [], 0
        self.lengths, self.most = (LARGE, 400_000) if large else (SMALL, 30_000)
        self.free = [self.random.choice(FORMULAS)(n) if formulas else n for n in SYMBOLS]
        self.usual = self.random.choice(["float32"] * len(DTYPES) + DTYPES)
        self.growers = [name for name in dir(self) if name.startswith("grow_")]
        self.growers += ["grow_unary", "grow_binary", "grow_binary", "grow_matmul"] * 2
        kept = self.outputs(steps)
        # As in an imported model, an input shows each symbol.
        self.builder.input("bool", SYMBOLS)
        self.cell = self.builder.finish(kept)
        self.rounded = {x for x, grade in self.builder.grades.items() if grade == ROUNDED}

    def outputs(self, steps):
        self.grow(steps)
        kept = [x for x in self.pool if x not in self.builder.used or self.chance(0.1)]
        kept = kept or [self.pick()]
        tables = (x for x in self.pool if x.rank == 2 and x.dtype in ("float32", "float64"))
        exact = (x for x in tables if self.builder.grade(x) != ROUNDED and x.shape[1] in SMALL[1:])
        return [*kept, *map(self.stumps, islice(exact, 1))]

    def stumps(self, x):
        """The leaves of five trees of one split each. Some send NaN left, and some right."""
        dtype = x.dtype.replace("float", "int")
        nodes = np.array([(np.iinfo(dtype).max, place, place) for place in range(16)], dtype)
        for tree, threshold in enumerate(np.array([0, 0.25, 1, 2, np.inf], x.dtype).view(dtype)):
            nodes[tree] = threshold, 3 * tree % (2 * x.shape[1]), 5 + 2 * tree
        operands = [x, self.builder.constant(nodes, dtype)]
        return self.builder.emit("tree_leaves", operands, "int32", (x.shape[0], 5))

    def some_sizes(self):
        return {symbol.name: self.length() for symbol in SYMBOLS}

    def calls(self, count):
        """Sizes that meet the constraints, with inputs. Every other call has extreme values."""
        for index in range(count):
            for _ in range(20):
                given = self.some_sizes()
                if index == 3 and self.chance(0.6):
                    given[self.random.choice(SYMBOLS).name] = 0
                if self.fits(given):
                    shapes = [sizes.evaluate_shape(x.shape, given) for x in self.cell.graph.inputs]
                    inputs = [
                        random_array(self.numbers, x.dtype, shape, extremes=index % 2)
                        for x, shape in zip(self.cell.graph.inputs, shapes, strict=True)
                    ]
                    yield inputs, given
                    break

    def fits(self, given):
        for constraint in self.cell.constraints:
            excess = sizes.evaluate(constraint.left - constraint.right, given)
            if excess < 0 or (excess and constraint.relation == "=="):
                return False
        values = [x for node in self.cell.graph.walk() for x in (*node.inputs, *node.outputs)]
        return all(math.prod(sizes.evaluate_shape(x.shape, given)) < 8 * self.most for x in values)

    def grow(self, steps):
        for _ in range(steps):
            try:
                made = getattr(self, self.random.choice(self.growers))()
            except ShapeError:
                continue
            self.pool += [x for x in made if self.is_small(x.shape)]

    # Choices

    def chance(self, probability):
        return self.random.random() < probability

    def is_small(self, shape):
        typical = {symbol.name: 17 for symbol in SYMBOLS}
        return len(shape) <= 5 and math.prod(sizes.evaluate_shape(shape, typical)) <= self.most

    def length(self):
        return self.random.choice(self.lengths)

    def dim(self):
        return self.random.choice(self.free) if self.chance(0.35) else self.length()

    def axis(self, x):
        return self.random.randrange(x.rank)

    def fresh(self, dtype, shape):
        if not self.is_small(tuple(shape)):
            raise ShapeError("too large")
        if not sizes.is_static(shape) or self.chance(0.3):
            return self.builder.input(dtype, shape)
        if math.prod(shape) < 10 and self.chance(0.6):
            return self.builder.constant(random_array(self.numbers, dtype, shape, extremes=False))
        return self.weight(dtype, shape)

    def weight(self, dtype, shape):
        if not self.is_small(tuple(shape)):
            raise ShapeError("too large")
        name = f"variable/{len(self.variables)}"
        self.variables[name] = random_array(self.numbers, dtype, shape, extremes=False)
        return self.builder.variable(name, dtype, shape)

    def pick(self, kinds=DTYPES, ranks=range(5), *, exact=False):
        """Usually a recent value, so that chains form."""
        fitting = [x for x in self.pool if x.dtype in kinds and x.rank in ranks]
        fitting = [x for x in fitting if not exact or self.builder.grade(x) < ROUNDED]
        if fitting and self.chance(0.9):
            return fitting[-1] if self.chance(0.6) else self.random.choice(fitting)
        dtype = self.usual if self.usual in kinds else self.random.choice(kinds)
        shape = [self.dim() for _ in range(self.random.choice(ranks))]
        while not self.is_small(tuple(shape)):
            shape[self.random.randrange(len(shape))] = 2
        return self.builder.input(dtype, shape)

    def partner(self, x, dtype=None, *, exact=False):
        """A value that broadcasts to the shape of `x`."""
        dtype = dtype or x.dtype
        alike = [y for y in self.pool if (y.dtype, y.shape) == (dtype, x.shape)]
        alike = [y for y in alike if not exact or self.builder.grade(y) < ROUNDED]
        if alike and self.chance(0.5):
            return self.random.choice(alike)
        shape = [1 if self.chance(0.2) else dim for dim in x.shape]
        return self.fresh(dtype, shape[self.random.randint(0, x.rank) :])

    def kind_for(self, x):
        """A kind of reduction, and `x` held so that no order of multiplying overflows."""
        kind = self.random.choice(KINDS[2:] if x.dtype == "bool" else KINDS)
        if kind == "mul" and x.dtype in dtypes.FLOATS:
            x = self.builder.minimum(self.builder.maximum(x, -1.0), 1.0)
        return kind, x

    # Elementwise

    def grow_unary(self):
        op = self.random.choice(sorted(primitives.UNARY))
        kinds = FLOATS if op in primitives.FLOAT_UNARY else NUMBERS
        kinds = [*INTEGERS, "bool"] if op == "not" else kinds
        jumps = op in ("floor", "ceil", "round", "sign")
        return [self.builder.unary(op, self.pick(kinds, exact=jumps))]

    def grow_binary(self):
        op = self.random.choice(sorted(primitives.BINARY | primitives.COMPARE) + ["add", "mul"] * 4)
        kinds = {"pow": FLOATS, "atan2": FLOATS, "shl": INTEGERS, "shr": INTEGERS}.get(op, NUMBERS)
        if op in ("and", "or", "xor"):
            kinds = [*INTEGERS, "bool"]
        elif op in ("eq", "ne"):
            kinds = DTYPES
        jumps = op in primitives.COMPARE or op in ("rem", "pow", "atan2")
        x = self.pick(kinds, exact=jumps)
        operands = self.random.sample([x, self.partner(x, exact=jumps)], 2)
        return [self.builder.binary(op, *operands)]

    def grow_select(self):
        x = self.pick()
        return [self.builder.select(self.partner(x, "bool"), x, self.partner(x))]

    def grow_cast(self):
        dtype = self.random.choice([*DTYPES, *[self.usual] * 6])
        return [self.builder.cast(self.pick(exact=dtype not in dtypes.FLOATS), dtype)]

    def grow_bitcast(self):
        # Arithmetic may change the bits of a NaN, so the floats here see none.
        dtype = self.random.choice(NUMBERS)
        width = dtypes.to_numpy(dtype).itemsize * 8
        x = self.fresh(dtype, [self.dim()])
        there = self.builder.bitcast(x, self.random.choice([f"int{width}", f"uint{width}"]))
        return [there, self.builder.bitcast(there, dtype)]

    # Data movement

    def grow_sizes(self):
        a, b = self.dim(), self.dim()
        dim = self.random.choice([a * b + 1, (a + 2) // 3, sizes.maximum(a, b), (a - b) // 2])
        return [self.builder.size(dim), self.builder.iota(a, self.random.choice(NUMBERS))]

    def grow_broadcast(self):
        x = self.pick()
        x = self.builder.expand_dims(x, self.random.randint(0, x.rank))
        return [self.builder.broadcast(x, [self.dim() if d == 1 else d for d in x.shape])]

    def grow_reshape(self):
        x = self.pick(ranks=range(2, 6))
        axis = self.random.randrange(x.rank - 1)
        a, b = x.shape[axis : axis + 2]
        middle = [a * b] if self.chance(0.6) else [b, a]
        return [self.builder.reshape(x, [*x.shape[:axis], *middle, *x.shape[axis + 2 :]])]

    def grow_transpose(self):
        x = self.pick(ranks=range(2, 6))
        return [self.builder.transpose(x, self.random.sample(range(x.rank), x.rank))]

    def grow_slice(self):
        x = self.pick(ranks=range(1, 5))
        starts, counts, steps = [], [], []
        for dim in x.shape:
            step = self.random.choice([1, 1, 1, 1, 2, 3, -1, -2])
            skip = self.random.choice([0, 0, 1, dim // 2])
            counts.append(sizes.ceildiv(sizes.maximum(dim - skip, 0), abs(step)))
            starts.append(sizes.minimum(skip, dim) if step > 0 else dim - 1 - skip)
            steps.append(step)
        return [self.builder.slice(x, starts, counts, steps, in_bounds=True)]

    def grow_concat(self):
        x = self.pick(ranks=range(1, 5))
        axis = self.axis(x)
        other = self.fresh(x.dtype, replaced(x.shape, axis, self.dim()))
        parts = [x, other, self.builder.broadcast(self.partner(x), x.shape)]
        return [self.builder.concat(self.random.sample(parts, self.random.randint(2, 3)), axis)]

    def grow_pad(self):
        x = self.pick(ranks=range(1, 5))
        amounts = [0, 0, 0, 1, 2, 3, SYMBOLS[0] % 3]
        low, high = (self.random.choices(amounts, k=x.rank) for _ in range(2))
        return [self.builder.pad(x, low, high, self.fresh(x.dtype, []))]

    def indices(self, shape):
        return self.fresh(self.random.choice(["int32", "int64", "int64", "uint8", "int16"]), shape)

    def grow_gather(self):
        x = self.pick(ranks=range(1, 4))
        if self.chance(0.3):
            x = self.fresh(x.dtype, [self.length(), self.length()])
        indices = self.indices([self.dim() for _ in range(self.random.randint(0, 2))])
        return [self.builder.gather(x, indices, self.axis(x), checked=False)]

    def grow_window(self):
        x = self.pick(ranks=range(1, 5))
        shape = [self.random.choice([d, d // 2, sizes.minimum(d, 1)]) for d in x.shape]
        starts = [self.indices([]) for _ in shape]
        if self.chance(0.5):
            return [self.builder.dynamic_slice(x, starts, shape)]
        return [self.builder.dynamic_update(x, self.fresh(x.dtype, shape), starts)]

    def grow_scatter(self):
        x, count = self.pick(ranks=range(1, 4)), self.dim()
        mode, updates = self.kind_for(self.fresh(x.dtype, [count, *x.shape[1:]]))
        mode = "set" if self.chance(0.3) else mode
        return [self.builder.scatter(x, self.indices([count]), updates, mode)]

    # Arithmetic across elements

    def grow_reduce(self):
        kind, x = self.kind_for(self.pick(ranks=range(1, 6)))
        axes = [self.axis(x) for _ in range(self.random.choice([1, 1, 2, 3]))]
        result = self.builder.reduce(kind, x, axes, keepdims=self.chance(0.5))
        if result.rank == x.rank and x.dtype != "bool" and self.chance(0.7):
            return [self.builder.sub(x, result)]
        return [result]

    def grow_order(self):
        x = self.pick(NUMBERS, range(1, 5), exact=True)
        if self.chance(0.5):
            return [self.builder.argsort(x, descending=self.chance(0.5))]
        return [self.builder.arg(self.random.choice(["max", "min"]), x, self.axis(x))]

    def grow_cumulate(self):
        kind, x = self.kind_for(self.pick(NUMBERS, range(1, 5)))
        return [self.builder.cumulate(kind, x, self.axis(x))]

    def grow_matmul(self):
        a = self.pick(NUMBERS, range(2, 5))
        if self.chance(0.15):
            swapped = [*range(a.rank - 2), a.rank - 1, a.rank - 2]
            return [self.builder.matmul(a, self.builder.transpose(a, swapped))]
        batch = a.shape[:-2] if self.chance(0.2) else ()
        widths = [self.dim() if self.chance(0.3) else self.length() for _ in range(2)]
        weights = [self.fresh(a.dtype, [*batch, a.shape[-1], width]) for width in widths]
        return [self.builder.matmul(a, b) for b in weights[: self.random.choice([1, 1, 2])]]

    def sliding(self, kinds):
        x = self.pick(kinds, [3, 3, 4, 4, 5])
        window, strides = (self.random.choices([1, 1, 2, 3], k=x.rank - 2) for _ in range(2))
        amounts = [0, 0, 1, 2, SYMBOLS[1] % 2]
        padding = [tuple(self.random.choices(amounts, k=2)) for _ in window]
        return x, window, strides, padding

    def grow_conv(self):
        x, window, strides, padding = self.sliding(FLOATS)
        if not sizes.is_static(x.shape[-1:]) or not x.shape[-1]:
            x = self.fresh(x.dtype, [*x.shape[:-1], self.length() or 6])
        channels = x.shape[-1]
        groups = self.random.choice([1, 1, channels, math.gcd(channels, 6)])
        width = groups * (self.random.choice([1, 1, 2, 5]) if groups > 1 else self.length() or 1)
        # An infinite weight would meet the padding, and TensorFlow is of two minds about that.
        weights = self.weight(x.dtype, (*window, channels // groups, width))
        if self.chance(0.2):
            weights = self.builder.unary("tanh", weights)
        dilations = self.random.choices([1, 1, 2], k=len(window))
        return [self.builder.conv(x, weights, strides, dilations, padding, groups)]

    def grow_pool(self):
        return [self.builder.pool(self.random.choice(["max", "add"]), *self.sliding(NUMBERS))]

    def grow_fft(self):
        # Which results an infinity spoils depends on the algorithm, so none gets in.
        x = self.pick(["float32", "float64"], range(1, 4))
        x = self.builder.unary("tanh", x)
        real = self.builder.broadcast(self.builder.cast(self.partner(x, "bool"), x.dtype), x.shape)
        imaginary = self.builder.select(self.builder.le(-2.0, x), x, 0.5)
        return self.builder.fft(real, imaginary, inverse=self.chance(0.5))

    # Control flow

    def inside(self, arguments, carries):
        """Grows a nested graph. Gives new values for the carries, and what else it made."""
        outer, self.pool = self.pool, [*self.pool, *arguments]
        self.builder.grades.update({x: ROUNDED for x in arguments if x.dtype in dtypes.FLOATS})
        self.depth += 1
        self.grow(self.random.randint(1, 4))
        made, self.pool = self.pool[len(outer) :], outer
        self.depth -= 1
        following = []
        for carry in carries:
            alike = [x for x in made if (x.dtype, x.shape) == (carry.dtype, carry.shape)]
            following.append(self.random.choice(alike) if alike else carry)
        return following, made

    def grow_scan(self):
        if self.depth > 1:
            return []
        x = self.pick(ranks=range(1, 4))
        carries = [self.fresh(x.dtype, x.shape[1:]) for _ in range(self.random.randint(0, 2))]

        def body(index, now, rows):
            following, made = self.inside([index, *now, *rows], now)
            return following, made[-self.random.randint(1, 2) :]

        trips = self.indices([]) if self.chance(0.3) else None
        results = self.builder.scan(
            x.shape[0], carries, [x], body, reverse=self.chance(0.3), iterations=trips
        )
        return [*results[0], *results[1]]

    def grow_recurrence(self):
        """The usual shape of a recurrent layer, whose input projection can be hoisted."""
        x, width, build = self.pick(FLOATS, [3]), self.length(), self.builder
        inward = self.fresh(x.dtype, [x.shape[2], 2 * width])
        around = self.fresh(x.dtype, [width, 2 * width])

        def body(index, now, rows):
            build.grades[now[0]], build.grades[rows[0]] = ROUNDED, build.grade(x)
            damped = build.matmul(build.mul(now[0], 1 / 64), around)
            gates = build.add(build.matmul(rows[0], inward), damped)
            gate, update = (build.slice_axis(gates, 1, at, width) for at in (0, width))
            state = build.mul(build.unary("sigmoid", gate), build.unary("tanh", update))
            return [state], [state]

        start = self.fresh(x.dtype, [x.shape[1], width])
        last, every = build.scan(x.shape[0], [start], [x], body, reverse=self.chance(0.3))
        return [*last, *every]

    def grow_while(self):
        if self.depth > 1:
            return []
        build, x = self.builder, self.pick()
        trips = build.minimum(build.cast(self.indices([]), "int64"), 3)
        carries = [build.constant(0, "int64"), x, build.broadcast(self.partner(x), x.shape)]

        def body(now):
            return [build.add(now[0], 1), *self.inside(now[1:], now[1:])[0]]

        return build.while_loop(carries, lambda now: build.lt(now[0], trips), body)

    def grow_cond(self):
        if self.depth > 1:
            return []
        x = self.pick()

        def branch():
            return self.inside([x], [x])[0]

        return self.builder.cond(self.fresh("bool", []), branch, branch)

    def grow_check(self):
        """Passes unless the call has extreme values."""
        if not self.depth and self.chance(0.4):
            x = self.builder.input("int32", [self.dim()])
            self.builder.check(self.builder.lt(x, 100), "a number is too large")
        return []

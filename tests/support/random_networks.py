"""Random chains of layers over a batch, for what compilers do only to cells that look like models.

That is folding into weights, hoisting out of loops, and running a few samples at a time. Now and
then a step mixes the samples, and the compiler has to notice.
"""

from contextlib import suppress

from random_graphs import ROUNDED, SYMBOLS, RandomCell

from cellmill.graph import sizes
from cellmill.graph.emitter import ShapeError

BATCH = SYMBOLS[0]


class RandomNetwork(RandomCell):
    def outputs(self, steps):
        self.usual = "float32"
        self.growers += ["grow_dense", "grow_cell", "grow_top", "grow_softmax", "grow_conv"] * 3
        shape = [BATCH, *(self.dim() for _ in range(self.random.choice([0, 1, 1, 2])))]
        if self.chance(0.3):
            table = self.weight("float32", [self.length(), self.length()])
            ids = self.builder.input("int32", shape)
            self.pool.append(self.builder.gather(table, ids, checked=False))
        else:
            self.pool.append(self.builder.input("float32", [*shape, self.length()]))
        self.grow(steps)
        batched = [x for x in self.pool if x.shape[:1] == (BATCH,)]
        return [x for x in batched if x not in self.builder.used] or batched[-1:]

    def some_sizes(self):
        return {"n0": self.random.choice([1, 2, 7, 67, 200, 451]), "n1": self.length()}

    def length(self):
        return self.random.choice([1, 2, 3, 5, 8, 12, 17, 32])

    def dim(self):
        return self.free[1] if self.chance(0.3) else self.length()

    def pick(self, kinds=None, ranks=range(5), *, exact=False):
        """Always a value of the chain."""
        fitting = [
            x
            for x in self.pool
            if x.rank in ranks
            and (kinds is None or x.dtype in kinds)
            and not (exact and self.builder.grade(x) == ROUNDED)
        ]
        if not fitting:
            raise ShapeError("the chain has no such value")
        return fitting[-1] if self.chance(0.8) else self.random.choice(fitting)

    def features(self, ranks):
        x = self.pick(["float32"], ranks)
        if not sizes.is_static(x.shape[-1:]):
            raise ShapeError("weights need a fixed width")
        return x

    def normalised(self, x):
        for _ in range(self.random.randint(0, 3)):
            shape = self.random.choice([x.shape[-1:]] * 4 + [(), (x.shape[-2], 1)])
            if sizes.is_static(shape):
                operands = self.random.sample([x, self.weight(x.dtype, shape)], 2)
                x = self.builder.binary(self.random.choice(["add", "mul", "sub"]), *operands)
        return self.builder.maximum(x, 0.0) if self.chance(0.4) else x

    def grow_dense(self):
        x = self.features(range(2, 5))
        kernel = self.weight(x.dtype, [x.shape[-1], self.length()])
        return [self.normalised(self.builder.matmul(x, kernel))]

    def grow_conv(self):
        return [self.normalised(x) for x in super().grow_conv()]

    def grow_softmax(self):
        x, build = self.pick(["float32"], range(2, 5)), self.builder
        axes = [-1 if self.chance(0.7) else self.axis(x)]
        powers = build.unary("exp", build.sub(x, build.reduce("max", x, axes, keepdims=True)))
        return [build.div(powers, build.reduce("add", powers, axes, keepdims=True))]

    def grow_top(self):
        order = self.builder.argsort(
            self.pick(["float32"], range(2, 5), exact=True), descending=self.chance(0.7)
        )
        count = sizes.minimum(order.shape[-1], self.random.choice([1, 3, 5]))
        return [self.builder.slice_axis(order, -1, 0, count)]

    def grow_cell(self):
        """A recurrent layer that joins its input to its state, as TF1's do."""
        build, width = self.builder, self.length()
        x = build.transpose(self.features([3]), [1, 0, 2])
        kernel = self.weight(x.dtype, [x.shape[2] + width, width])

        def body(index, now, rows):
            build.grades[now[0]], build.grades[rows[0]] = ROUNDED, build.grade(x)
            parts = self.random.sample([rows[0], build.mul(now[0], 1 / 64)], 2)
            state = build.unary(
                "tanh", self.normalised(build.matmul(build.concat(parts, 1), kernel))
            )
            return [state], [state]

        start = build.full([x.shape[1], width], 0, x.dtype)
        trips = self.indices([]) if self.chance(0.2) else None
        (last,), (every,) = build.scan(
            x.shape[0], [start], [x], body, reverse=self.chance(0.3), iterations=trips
        )
        return [last] if self.chance(0.4) else [build.transpose(every, [1, 0, 2])]


class ChannelsFirstNetwork(RandomNetwork):
    """Whatever follows a convolution meets its channels on axis 1, as in PyTorch."""

    def outputs(self, steps):
        self.usual = "float32"
        self.growers += ["grow_conv", "grow_reshape", "grow_shuffle", "grow_reduce"] * 4
        space = [self.dim() for _ in range(self.random.choice([1, 2, 2]))]
        self.pool.append(self.builder.input("float32", [BATCH, self.length(), *space]))
        with suppress(ShapeError):  # the window may not fit
            self.pool += self.grow_conv()
        self.grow(steps)
        return [x for x in self.pool if x not in self.builder.used] or self.pool[-1:]

    def some_sizes(self):
        return {symbol.name: self.length() for symbol in SYMBOLS}

    def sliding(self, kinds):
        x, *rest = super().sliding(kinds)
        return self.builder.transpose(x, [0, *range(2, x.rank), 1]), *rest

    def grow_conv(self):
        (y,) = super().grow_conv()
        return [self.builder.transpose(y, [0, y.rank - 1, *range(1, y.rank - 1)])]

    def grow_shuffle(self):
        """Splits an axis in two, as a group norm or a shuffle of channels begins."""
        x = self.pick(None, range(2, 5))
        axis, part = self.axis(x), self.random.choice([1, 2, 3, 4])
        if (rest := sizes.exact_quotient(x.shape[axis], part)) is None:
            raise ShapeError("the axis does not divide")
        parts = self.random.sample([rest, part], 2)
        return [self.builder.reshape(x, [*x.shape[:axis], *parts, *x.shape[axis + 1 :]])]

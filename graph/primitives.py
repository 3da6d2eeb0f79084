"""The primitives of the graph language, and what each means.

A node's output types are part of the node, so no attribute repeats them. No primitive reads or
writes out of bounds, whatever its operands hold: an index that must be valid is preceded by a
`check`. Variables have static shapes.
"""

from __future__ import annotations

from collections.abc import Sequence

FLOAT_UNARY = frozenset(
    {"floor", "ceil", "round", "sqrt", "exp", "expm1", "log", "log1p"}  # round: half to even
    | {"tanh", "sigmoid", "erf", "erfc", "sin", "cos"}
)
# `sign` keeps NaN. `not` is logical on bool and bitwise on integers, like `and`, `or` and `xor`.
UNARY = FLOAT_UNARY | {"neg", "abs", "sign", "not"}

# Operands and result share one dtype and shape. Integers wrap. Integer `div` truncates and `rem`
# has the sign of the dividend; by zero both give 0. `max` and `min` keep NaN. Shifts clamp their
# count to [0, bits - 1], and `shr` is arithmetic on signed types. `pow` and `atan2` take floats.
BINARY = frozenset(
    {"add", "sub", "mul", "div", "rem", "max", "min", "pow", "atan2"}
    | {"and", "or", "xor", "shl", "shr"}
)
COMPARE = frozenset({"eq", "ne", "lt", "le"})

# select(condition, a, b). `cast` to bool is `!= 0`; from float to integer it truncates and
# saturates, and NaN gives 0. `bitcast` is between types of one width.
ELEMENTWISE = UNARY | BINARY | COMPARE | {"select", "cast", "bitcast"}

# Where nearly all of a network's arithmetic is.
PRODUCTS = frozenset({"matmul", "conv"})

# Each primitive with its attributes. Those of the elementwise ones are empty.
ATTRIBUTES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(ELEMENTWISE, ()),
    "constant": ("value",),
    "variable": ("name",),
    # The int64 scalar that a size evaluates to.
    "size": ("dim",),
    # The int64 vector 0, 1, ...
    "iota": (),
    # Repeats axes of size 1. The rank stays.
    "broadcast": (),
    "reshape": (),
    # Output axis i is input axis perm[i].
    "transpose": ("perm",),
    # out[i] = x[starts + i * steps] per axis. Starts are sizes; steps are integers, maybe negative.
    "slice": ("starts", "steps"),
    "concat": ("axis",),
    # pad(x, scalar): `low` sizes before each axis, and the rest of the output after it.
    "pad": ("low",),
    # gather(x, indices), as numpy.take with clamped indices. From an empty axis it gives zeros.
    "gather": ("axis",),
    # dynamic_slice(x, start per axis) and dynamic_update(x, update, start per axis). The starts
    # are int64 scalars, clamped so that the window fits.
    "dynamic_slice": (),
    "dynamic_update": (),
    # scatter(x, indices[n], updates[n, ...]) into the rows of x, in order. Mode: set, add, mul,
    # max or min. Rows out of range are dropped.
    "scatter": ("mode",),
    # Kind: add, mul, max or min; on bool, max is "any" and min is "all". The sorted `axes` go.
    # Over nothing, max and min give the lowest and highest value, infinite for floats.
    "reduce": ("kind", "axes"),
    # The int64 place of the first max or min (the kind), with NaN beating every number.
    "arg": ("kind", "axis"),
    # An inclusive running add, mul, max or min.
    "cumulate": ("kind", "axis"),
    # The int64 order along the last axis. Stable both ways; NaN counts as the largest.
    "argsort": ("descending",),
    # tree_leaves(x[rows, features], nodes): the int32 leaf of each row in each tree. `tree_walk.py`
    # describes the nodes.
    "tree_leaves": (),
    # a[..., m, k] times b[k, n], or times b[..., k, n] with equal leading axes.
    "matmul": (),
    # conv(x[batch, *space, c], filter[*window, c / groups, out]): a correlation over 1 to 3 axes.
    # `low` sizes of zeros come before each axis, and as many after it as the output needs.
    "conv": ("strides", "dilations", "low", "groups"),
    # Kind max or add over windows of x[batch, *space, c]. Padding, as for conv, does not count.
    "pool": ("kind", "window", "strides", "low"),
    # fft(real, imaginary) along the last axis, of any static length. The inverse divides by it.
    "fft": ("inverse",),
    # scan([iterations], *carries, *xs) -> (*carries, *ys), with `carries` their number.
    # body(int64 index, *carries, *rows of xs) -> (*carries, *rows of ys). The index counts up to
    # `length`, or down from it if `reverse`. If `bounded`, the int64 scalar `iterations` ends the
    # loop early, and the other rows of ys are zero.
    "scan": ("body", "length", "carries", "reverse", "bounded"),
    # while(*carries): test(*carries) -> bool scalar; body(*carries) -> carries.
    # cond(bool scalar): one of two graphs without inputs.
    # `binds` names symbols that take their values from the actual results (and a loop's carries,
    # on each iteration). A node that binds any runs on the host.
    "while": ("test", "body", "binds"),
    "cond": ("then", "otherwise", "binds"),
    # check(bool tensor): unless all are true, the call fails with InputError(message).
    "check": ("message",),
    # A function of `graph.host`, by name, with its settings as (name, value) pairs.
    "host": ("function", "settings", "binds"),
}

# What only a compiler's passes may write. No stored cell holds these.
OPTIMISED: dict[str, tuple[str, ...]] = {
    # A scan that does some of its work for `chunk` iterations at once. prelude(*chunk rows of each
    # of xs) gives as many rows of further values, and the body takes a row of each after the xs'.
    "chunked_scan": (*ATTRIBUTES["scan"], "chunk", "prelude"),
    # The first places of an argsort, as many as the output has.
    "argsort_first": ATTRIBUTES["argsort"],
    # Products by a matrix or filter of integer weights: see Myelin's `passes/narrowing.py`.
    "narrow_matmul": ("full_bytes",),
    "narrow_conv": (*ATTRIBUTES["conv"], "full_bytes"),
    "block_matmul": ("block",),
    # A block that `recognise` has found: the result of `body`, which uses nothing but its inputs.
    # A back end may know it by its name and its settings, which are (name, value) pairs.
    "composite": ("name", "settings", "body"),
}


def spans(window: Sequence[int], dilations: Sequence[int]) -> list[int]:
    """How far a dilated window reaches along each axis."""
    return [(width - 1) * dilation + 1 for width, dilation in zip(window, dilations, strict=True)]

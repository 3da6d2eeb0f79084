"""Loops, branches and lists as people write them, each with the form that it must be given.

A case takes x[batch, time, 4] and n[batch], whose values lie in [0, time].
"""

from tf_compare import floats, tf

W = floats(4, 4)
CASES = {}


def case(*forms, on_host=False):
    """`forms` are the control nodes that the cell must have; `on_host`, that they run there."""

    def register(function):
        CASES[function.__name__] = function, sorted(forms), on_host
        return function

    return register


def step(h, x):
    return tf.tanh(h @ W + x)


def steps_of(x):
    return tf.transpose(x, [1, 0, 2])


@case("scan")
def map_rows(x, n):
    signature = (tf.float32, tf.int32)
    return tf.map_fn(lambda p: (p[0] @ W, p[1] * 2), (x, n), fn_output_signature=signature)


@case("scan", "scan")
def scan_both_ways(x, n):
    first = tf.zeros_like(x[:, 0])
    return [tf.scan(step, steps_of(x), first, reverse=reverse) for reverse in (False, True)]


@case("scan", "scan")
def fold(x, n):
    return [tf.foldl(step, steps_of(x)), tf.foldr(step, steps_of(x))]


@case("scan", "scan")
def nested_maps(x, n):
    return tf.map_fn(lambda rows: tf.map_fn(lambda row: row * rows[0], rows), x)


@case("scan")
def iterate_over_a_tensor(x, n):
    h = x[:, 0]
    for row in steps_of(x):
        h = step(h, row)
    return h


@case("scan")
def index_along_an_inner_axis(x, n):
    h, t = x[:, 0], 0
    for t in tf.range(tf.shape(x)[1] - 1, -1, -2):
        h = step(h, x[:, t])
    return h, t


@case("scan")
def sliding_window(x, n):
    total = tf.zeros_like(x[:, :2])
    for t in tf.range(tf.shape(x)[1] - 1):
        total = total * 0.5 + x[:, t : t + 2]
    return total


@case("scan")
def growing_list(x, n):
    h, found = x[:, 0], tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for t in tf.range(tf.shape(x)[1]):
        h = step(h, x[:, t])
        found = found.write(t, h)
    return found.stack(), found.concat(), found.size()


@case("scan")
def growing_tensor(x, n):
    h, found = x[:, 0], x[:, :1]
    for _ in tf.range(3):
        tf.autograph.experimental.set_loop_options(
            shape_invariants=[(found, tf.TensorShape([None, None, 4]))]
        )
        h = step(h, 1.0)
        found = tf.concat([found, tf.stack([h, -h], 1)], 1)
    return found


@case("scan")
def trips_from_the_data(x, n):
    def body(t, h, found):
        h = step(h, x[:, t])
        return t + 1, h, found.write(t, h)

    found = tf.TensorArray(tf.float32, tf.shape(x)[1])
    t, h, found = tf.while_loop(
        lambda t, *_: t <= n[0] // 2 and t < tf.shape(x)[1], body, (0, x[:, 0], found)
    )
    return t, h, found.stack()


@case("scan")
def bounded_by_maximum_iterations(x, n):
    return tf.while_loop(
        lambda t, _: t < n[0],
        lambda t, h: (t + 1, step(h, 1.0)),
        (0, x[:, 0]),
        maximum_iterations=2**31 - 1,
    )


@case("scan")
def list_as_long_as_the_data_says(x, n):
    h, found = x[:, 0], tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for t in tf.range(n[0] + 1):
        h = step(h, 0.5)
        found = found.write(t, h)
    return found.stack()


@case("scan")
def list_that_reads_itself(x, n):
    found = tf.TensorArray(tf.float32, 5, clear_after_read=False).write(0, x[:, 0])
    for t in tf.range(1, 5):
        found = found.write(t, step(found.read(t - 1), found.read(t // 2)))
    return found.stack(), found.gather([3, 0])


@case("while")
def count_from_the_data(x, n):
    h = x[:, 0]
    for _ in tf.range(n[0]):
        h = step(h, 1.0)
    return h


@case("while")
def until_converged(x, n):
    h, trips = x * 20, 0
    while tf.reduce_max(tf.abs(h)) > 1:
        h, trips = h / 2, trips + 1
    return h, trips


@case("while")
def stop_early(x, n):
    h, found = x[:, 0], tf.TensorArray(tf.float32, 6)
    for t in tf.range(6):
        h = step(h, 0.3)
        found = found.write(t, h)
        if t >= n[0]:
            break
    return found.stack()


@case("while")
def decode_until_done(x, n):
    h, tokens = x[:, 0], tf.TensorArray(tf.int64, 0, dynamic_size=True)
    for t in tf.range(4):
        h = step(h, 0.3)
        tokens = tokens.write(t, tf.argmax(h, 1))
        if t >= n[0]:
            break
    return tokens.stack(), h


@case("scan")
def attend_to_all_earlier_steps(x, n):
    found = x[:, :1]
    for _ in tf.range(3):
        tf.autograph.experimental.set_loop_options(
            shape_invariants=[(found, tf.TensorShape([None, None, 4]))]
        )
        found = tf.concat([found, tf.tanh(tf.reduce_mean(found, 1, keepdims=True))], 1)
    return found


@case("while", on_host=True)
def shrink_to_nothing(x, n):
    rest, total = x[0, :, 0], 0.0
    while tf.size(rest) > 0:
        tf.autograph.experimental.set_loop_options(
            shape_invariants=[(rest, tf.TensorShape([None]))]
        )
        rest, total = rest[1:], total * 2 + rest[0]
    return total


@case("scan", on_host=True)
def elements_of_different_lengths(x, n):
    found = tf.TensorArray(tf.float32, tf.shape(x)[0], infer_shape=False, element_shape=[None, 4])
    for row in tf.range(tf.shape(x)[0]):
        found = found.write(row, x[row, : n[row]])
    return found.concat(), found.read(0)


@case("scan")
def map_with_sizes_from_the_data(x, n):
    return tf.map_fn(lambda rows: tf.reduce_sum(tf.boolean_mask(rows, rows[:, 0] > 0), 0), x)


@case("scan", on_host=True)
def strings_in_a_loop(x, n):
    text = tf.constant("")
    for count in n:
        text += tf.strings.as_string(count)
    return text


@case("scan", "scan", on_host=True)
def map_over_ragged_rows(x, n):
    rows = tf.RaggedTensor.from_tensor(x, tf.cast(n, tf.int64))
    deeper = tf.RaggedTensor.from_row_splits(rows, [0, 0, 1, tf.size(n, tf.int64)])
    sums = tf.map_fn(tf.cumsum, rows)
    negated = tf.map_fn(lambda part: -part[:, 1:], deeper)
    return sums.flat_values, sums.row_splits, negated.flat_values, negated.nested_row_splits


@case()
def lists_without_a_loop(x, n):
    found = tf.TensorArray(tf.float32, 0, dynamic_size=True).unstack(x).write(0, -x[0])
    sparse = tf.TensorArray(tf.float32, 4).scatter([3, 1], tf.stack([x, x * 2]))
    return found.stack(), sparse.stack()


@case("cond", "cond")
def branch_on_the_data(x, n):
    if tf.reduce_sum(x) > 0:
        y, z = x @ W, n
    elif n[0] > 1:
        y, z = -x, n + 1
    else:
        y, z = x, n
    return y, z


@case("cond", "cond")
def switch_case(x, n):
    return tf.switch_case(n[0] - 2, [lambda: x, lambda: x + 1, lambda: x * 3])


@case()
def branch_on_a_constant(x, n):
    is_training = tf.raw_ops.PlaceholderWithDefault(input=False, shape=[])
    return tf.cond(is_training, lambda: tf.nn.dropout(x, 0.5), lambda: x + 1)


@case("cond", "cond", "scan")
def write_in_a_branch(x, n):
    found = tf.TensorArray(tf.float32, tf.shape(x)[0])
    for row in tf.range(tf.shape(x)[0]):
        if row == 0 or n[row] % 2 == 0:
            found = found.write(row, x[row])
    return found.stack()


@case("cond", on_host=True)
def branches_of_different_shapes(x, n):
    return tf.cond(n[0] > 2, lambda: x[:, 1:], lambda: tf.tile(x, [2, 1, 1]))


@case("cond", on_host=True)
def branch_that_guards_a_size(x, n):
    return tf.cond(tf.shape(x)[1] > 3, lambda: x[:, 3], lambda: x[:, 0])


@case("scan")
def gradient_inside(x, n):
    """Taking a gradient makes the loop keep every intermediate value, which nothing reads here."""
    with tf.GradientTape() as tape:
        tape.watch(x)
        h = tf.while_loop(lambda t, _: t < 3, lambda t, h: (t + 1, step(h, h)), (0, x[:, 0]))[1]
    tape.gradient(h, x)
    return h


@case("scan")
def compiled_with_xla(x, n):
    return tf.function(lambda x: tf.scan(step, steps_of(x)), jit_compile=True)(x)


@case("scan")
def complex_carry(x, n):
    z = tf.complex(x[:, 0], x[:, 1])
    for _ in tf.range(3):
        z = z * z / 4 + 0.5j
    return tf.math.real(z), tf.math.imag(z)

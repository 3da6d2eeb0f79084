"""The table of all that has changed its meaning between releases of Keras.

tests/frontends/keras/releases has the cases from which it was found, with each release's results.
"""

from __future__ import annotations

import re
from enum import Enum, unique

# The newest release of each generation under which the cases were run.
NEWEST = {2: "2.22.0", 3: "3.16.0"}


@unique
class Rule(Enum):
    """What some releases do, and which: `first..last`, where an open end is the newest.

    The order is 2.0 to 2.3 of the standalone package, then TensorFlow's 2.1.6-tf to 2.3.0-tf, then
    2.4 and so on. `2` and `3` stand for a whole generation.

    A third item names the versions that do not settle it. TensorFlow 1.13 to 2.0 all write
    2.2.4-tf, and 2.1 and 2.2 write 2.3.0-tf.
    """

    PREDICT_OVERRIDES_TRAINING = "a layer that is called with training=True", "3.0..3.15"
    # Masks
    RNN_DROPS_MASK = "the mask after a recurrent layer", "3.16.."
    TIME_DISTRIBUTED_DROPS_MASK = "the mask after TimeDistributed", "3.16.."
    TIME_DISTRIBUTED_TAKES_INNER_MASK = "the mask of the layer in TimeDistributed", "2.2..2"
    TIME_DISTRIBUTED_HIDES_MASK = "a mask of three axes in TimeDistributed", "", "2.0..2.3.0-tf"
    RELU_DROPS_MASK = "the mask after ReLU", "2.2.4-tf..2.4"
    REGULARIZATION_DROPS_MASK = "the mask after ActivityRegularization", "2.1.6-tf", "2.2.4-tf"
    MODEL_DROPS_MASK = "the mask after a nested model", "", "2.2.4-tf"
    IDENTITY_KEEPS_MASK = "the mask after Identity", "3"
    SCALING_KEEPS_MASK = "the mask after Rescaling or Normalization", "3"
    AUTOCAST_DROPS_MASK = "the mask of an input of another float type", "3.0..3.13"
    NAMED_MASK_IS_PASSED_ON = "a mask that is given by name", "2 3.11.."
    LIST_DROPS_MASKS = "the mask after a layer that takes a list", "3.0..3.3"
    MERGE_KEEPS_ANY_STEP = "the mask of a merge", "3.4.."
    MERGE_SKIPS_MASKED = "masked steps in Multiply, Maximum or Minimum", "3.4.."
    AVERAGE_IGNORES_MASK = "a mask in GlobalAveragePooling1D", "2.0..2.2.2"
    GROUP_NORM_READS_MASK = "a mask in GroupNormalization", "2.14..2"
    # Recurrent layers
    STATE_HIDES_MASK = "a mask together with initial_state", "3"
    MASKED_STEP_GIVES_STATE = "the output of a masked step", "2.0..2.2.4 2.1.6-tf"
    BIDIRECTIONAL_REPEATS_OUTPUT = "masked steps in Bidirectional", "2.0..2.1.6-tf"
    KEPT_STATE_COMES_FIRST = "a stateful layer with initial_state", "2.3.0-tf..2"
    BIDIRECTIONAL_FORGETS_STATE = "a stateful Bidirectional", "2.1..2.2.4-tf", "2.2.4-tf"
    BIDIRECTIONAL_OBEYS_ZEROING = "zero_output_for_mask in Bidirectional", "2.2.4-tf"
    FAST_PATH_REPEATS_OUTPUT = "masked steps of an LSTM or GRU", "2.2.4-tf", "2.2.4-tf 2.3.0-tf"
    STACKED_STATES_ARE_REVERSED = "the order of the states of stacked cells", "2.0..2.2.2"
    # Attention
    SOFTMAX_REPLACES_MASKED = "a masked score in a softmax", "3.13.."
    SOFTMAX_ZEROES_MASKED = "a wholly masked row in a softmax", "3.10.."
    ATTENTION_ZEROES_MASKED = "a wholly masked row in Attention", "3.16.."
    HEADS_IGNORE_MASKS = "masks in MultiHeadAttention", "2.0..2.9"
    HEADS_STRIP_MASKS = "the masks of the inputs of MultiHeadAttention", "3.8.."
    HEADS_ARE_FUSED = "a mask or attention_axes in attention without dropout", "3.7.."
    NEGATIVE_AXES_COUNT_HEADS = "negative attention_axes", "2 3.0..3.11"
    HEADS_TAKE_FLAGS = "a mask of numbers in MultiHeadAttention", "3.7.."
    # Images
    UPSAMPLING_FROM_CORNER = "bilinear UpSampling2D", "2.0..2.1.6-tf"
    TRANSPOSED_IGNORES_DILATION = "dilation in a transposed convolution", "2.1.6-tf"
    IMAGES_KEEP_INTEGERS = "integers in Resizing or in augmentation", "2.0..2.7"
    CENTER_CROP_KEEPS_INTEGERS = "integers in CenterCrop", "2.0..2.6"
    RANDOM_CROP_RESIZES_FIRST = "the order of cropping and resizing in RandomCrop", "2.0..2.6"
    RANDOM_CROP_FITS = "RandomCrop", "2 3.0..3.5"
    RANDOM_CROP_CUTS = "RandomCrop of an image of another shape", "3.6..3.7"
    RESIZE_TRUNCATES = "resizing integers with keras.ops or UpSampling2D", "3.0..3.5"
    RESIZE_ROUNDS = "rounding after resizing integers", "3.6.."
    SOLARIZATION_ALWAYS_RUNS = "Solarization", "3.6..3.7"
    # Categories
    BINS_OF_INTEGERS = "Discretization to int", "3.0..3.11"
    BINS_ARE_INT32 = "the type of Discretization's result", "3.12.."
    ONE_HOT_KEEPS_COLUMN = "one_hot of a column", "3.0..3.3"
    ONE_HOT_OF_ONE_ROW = "one_hot of a vector with one element", "2"
    LOOKUP_GIVES_INTEGERS = "the type of a lookup's encoding", "3"
    LOOKUP_DTYPE_IS_OF_TOKENS = "the dtype of a lookup", "2.0..2.7"
    HASHING_SAVES_UNUSED_SALT = "Hashing without a salt", "2.0..2.5"
    # Arithmetic
    MEAN_WRAPS = "the mean of narrow integers", "", "2.2.4-tf 2.3.0-tf"
    EMBEDDING_SCALES_COLUMNS = "the scales of a quantized Embedding", "3.2"
    GENTLE_HARD_SIGMOID = "hard_sigmoid", "2"
    UNIT_NORM_BOUNDS_SQUARE = "UnitNormalization", "2 3.0..3.5"
    DOT_BOUNDS_SQUARE = "Dot with normalize", "2"
    SPARSEMAX_ADDS_TOTALS = "sparsemax", "3.0..3.15"
    FLOOR_DIVISION_IS_EXACT = "the floor division of floats", "3.16.."
    NEGATIVE_ZERO_IS_LESS = "argmax or argmin of floats, between 0 and -0", "3.9.."
    EINSUM_KEEPS_INT8 = "einsum of int8", "3.0"
    # These concern only inputs that are out of range, so no valid call's result has changed.
    IDS_ARE_CLAMPED = "an index out of range in Embedding or take", "3.0..3.2"
    NEGATIVE_IDS_WRAP = "a negative index in Embedding or take", "3.3.."
    CATEGORIES_ARE_CHECKED = "a category out of range, or the hash of a float", "2"

    def __init__(self, subject: str, releases: str, unsettled: str = "") -> None:
        self.subject, self.releases, self.unsettled = subject, releases, unsettled


def _order(version: str) -> tuple[int, ...]:
    numbers = tuple(map(int, re.findall(r"\d+", re.split("[^.0-9]", version)[0])))
    return (2, 3, 99, *numbers) if version.endswith("-tf") else numbers


class Release:
    """The Keras that saved a file, and the rules on which the file's meaning has depended."""

    def __init__(self, version: str | None, generation: int) -> None:
        self.generation, newest = generation, NEWEST[generation]
        is_numbered = bool(version and re.fullmatch(rf"{generation}\.\d+\.\d+(-tf)?", version))
        # Previews, nightly builds and later releases may do what the table does not know.
        self.is_known = is_numbered and _order(version or "") <= _order(newest)
        self._place = max(_order(version or newest), (generation, 0, 0))
        self.consulted: dict[Rule, None] = {}

    def is_among(self, releases: str) -> bool:
        for span in releases.split():
            first, last = map(_order, span.split("..") if ".." in span else (span, span))
            if first <= self._place and self._place[: len(last)] <= last:
                return True
        return False

    def follows(self, rule: Rule) -> bool:
        """Ask only where the answer matters, since it marks the file as depending on the rule."""
        self.consulted[rule] = None
        return self.is_among(rule.releases)

    def in_doubt(self) -> list[str]:
        """What the file uses, and its version does not tell the meaning of."""
        if self.is_known:
            return [rule.subject for rule in self.consulted if self.is_among(rule.unsettled)]
        harmless = (Rule.IDS_ARE_CLAMPED, Rule.NEGATIVE_IDS_WRAP, Rule.CATEGORIES_ARE_CHECKED)
        return [rule.subject for rule in self.consulted if rule not in harmless]

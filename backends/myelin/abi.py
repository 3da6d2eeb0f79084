"""How compiled cells are called, and how they find their weights. Stored objects rely on this.

An object exports two functions, which take a frame: an array of 8-byte words that they only read.

    int64_t PREFIX_arena(const word *frame);  // the bytes of arena for these sizes and pool
    int32_t PREFIX_run(const word *frame);    // 0, CANCELLED, or 1 + a failed check's number

After the words named below, a frame holds the value of each size symbol, and then the address of
each input, output and variable. Arrays are contiguous, and no output overlaps another array.
"""

from typing import Literal, get_args

VERSION = 1

ARENA = 0  # aligned memory with any contents, for one call at a time
POOL = 1  # a pool of `threads`, or null
TICKS = 2  # one int64 counter per step, in code that was compiled for profiling
# In other code, this word may be 1 + the address of an int64. Loops end once that is not zero.
CANCEL = 2
FIXED_WORDS = 3

CANCELLED = -1

ALIGNMENT = 64
# The arena's size saturates instead of overflowing. From here on, no machine has that much.
TOO_LARGE = 1 << 48

# Packed weights come in panels of this many columns: a cache line of float32.
PANEL = 16
# Weights of 4 bits are packed this many depths at a time: four words, a scale and an offset.
BLOCK, BLOCK_WORDS = 32, 6
# Without VNNI, x86 sums two products of bytes in an int16, which weights up to the first size
# cannot overflow. Those up to the second are as quick only with a dot-product instruction.
BYTE_WEIGHT, FULL_BYTE_WEIGHT = 64, 127
# A chain is this many words of four bytes. Its sums fit too if, among the eight weights in one, the
# positive ones add up to no more than the headroom, and so do the negative ones.
CHAIN, HEADROOM = 4, 128
# What packed weights can be stored as.
WeightType = Literal["float32", "float16", "bfloat16", "int8"]
WEIGHT_TYPES: tuple[str, ...] = get_args(WeightType)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT

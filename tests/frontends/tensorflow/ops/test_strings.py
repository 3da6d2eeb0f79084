"""tf.strings, hashing and lookup tables against TensorFlow."""

import numpy as np
import pytest
from tf_compare import Converted, applied, compare, floats, integers, strings, tf

from cellmill.base.errors import ModelError

raw, text = tf.raw_ops, tf.strings
TEXTS = [
    *("", " ", "a", "The Cat,, sat. ", "  two\twords\n", "a,b;c", ",", "one two ", "x\0y\0"),
    *("Größe ΟΔΟΣ İ", "日本語 😀", b"bad \xff\xe2\x82 bytes \x80", "a long text, " * 6),
]
CALLS = {"x": strings(TEXTS)}, {"x": strings(["", ""])}, {"x": strings([])}


def test_case_length_splitting_and_joining():
    def function(x):
        words, grid = text.split(x), tf.stack([x, x[::-1]])
        return {
            **applied(text, "lower upper strip length bytes_split", x),
            **applied(text, "lower upper", x, "utf-8", suffix="_unicode"),
            "characters": text.length(x, "UTF8_CHAR"),
            "substr": text.substr(x + "abc", [[1], [-3]], [[2], [-1]]),
            "substr_characters": text.substr("é" + x, 1, 2, unit="UTF8_CHAR"),
            "words": words,
            "at_commas": raw.StringSplitV2(input=x, sep=","),
            "limited": raw.StringSplitV2(input=x, sep="", maxsplit=2),
            "limited_commas": raw.StringSplitV2(input=x, sep=",,", maxsplit=1),
            "any_of": raw.StringSplit(input=x, delimiter=",; "),
            "with_empty": raw.StringSplit(input=x, delimiter=",;", skip_empty=False),
            "join": text.join([x, "-", x], "+"),
            "reduce_join": text.reduce_join(grid, 0, True, "|"),
            "join_all": text.reduce_join(grid, [0, 1], separator="|"),
            "join_rows": text.reduce_join(words, -1, separator="_"),
            "ngrams": text.ngrams(words, [1, 3], "_"),
            "padded_ngrams": text.ngrams(words, [2, 3], pad_values=("<", ">")),
            "short_ngrams": text.ngrams(words, 5, " ", "#", 1, preserve_short_sequences=True),
            "equal": tf.where(x == "a", "yes", x),
        }

    compare(function, *CALLS[:2])


def test_regular_expressions():
    def function(x):
        return {
            "punctuation": text.regex_replace(x, r"[[:punct:]]", ""),
            "groups": text.regex_replace(x, r"(\pL)(z)?(\pL+)", r"\3\\\2\1\0"),
            "first": text.regex_replace(x, r"\s+", "_", replace_global=False),
            "empty_matches": text.regex_replace(x, r"a*", "-"),
            "anchors": text.regex_replace(x, r"^.|\b|.$", "|"),
            "from_tensor": text.regex_replace(x, tf.constant("(?i)t"), tf.constant("<\\0>")),
            "full_match": text.regex_full_match(x, r".*\w"),
        }

    compare(function, *CALLS)


def test_a_bad_pattern_is_refused_before_any_call():
    with pytest.raises(ModelError, match=r"StaticRegexReplace.*not a valid RE2 pattern"):
        Converted.of(lambda x: {"y": text.regex_replace(x, "(?=a)", "")}, CALLS)


def test_unicode_and_bytes():
    def function(x):
        codes, encoded = text.unicode_decode(x, "UTF-8"), tf.io.encode_base64(x)
        return {
            "offsets": text.unicode_decode_with_offsets(x, "UTF-8", replacement_char=63),
            "ignored": text.unicode_decode(x, "UTF-8", "ignore", replace_control_characters=True),
            "split": text.unicode_split(x, "UTF-8"),
            "encoded": text.unicode_encode(codes * 5, "UTF-16-BE"),
            "transcoded": text.unicode_transcode(x, "UTF-8", "UTF-32-BE"),
            "base64": [encoded, tf.io.encode_base64(x, True), tf.io.decode_base64(encoded)],
            "padded_raw": tf.io.decode_raw(x, tf.int16, False, fixed_length=6),
            "raw": tf.io.decode_raw(text.substr(x + "12345678", 0, 8), tf.int32),
        }

    compare(function, *CALLS[:2])


def test_numbers_to_and_from_text():
    def function(x, whole, decimals, counts):
        return {
            "plain": text.as_string(x),
            "precise": text.as_string(x, 2, width=9, fill="0"),
            "scientific": text.as_string(x, 3, scientific=True),
            "shortest": text.as_string(x, shortest=True),
            "integers": text.as_string(whole, width=4),
            "bools": text.as_string(whole > 0),
            "floats": text.to_number(decimals),
            "counts": text.to_number(counts, tf.int32),
        }

    call = {
        "x": np.array([0, -1.5, 1e-7, 3e20, 123456.789, np.inf, np.nan], "float32"),
        "whole": np.array([0, -7, 2**40], "int64"),
        "decimals": strings(["1", " -2.5e3 ", ".5", "inf", "NaN", "1e50", "0x1A", "+3."]),
        "counts": strings(["007", " -12 ", "2147483647"]),
    }
    model = compare(function, call)
    for wrong in ("2147483648", "1.0", "", "1_0"):
        model.rejects(call | {"counts": strings(["1", "2", wrong])}, "not a number")


def test_hash_buckets_and_crosses():
    def function(x):
        words, column = text.split(x), x[:, None]
        lengths = tf.cast(text.length(words), tf.int64) * 1000 - 1500
        sparse = [
            words.to_sparse(),
            lengths.to_sparse(),
            column,
            tf.cast(text.length(column), tf.int64),
        ]
        parts = {
            "indices": [each.indices for each in sparse[:2]],
            "values": [each.values for each in sparse[:2]],
            "shapes": [each.dense_shape for each in sparse[:2]],
            "dense_inputs": sparse[2:],
        }
        hashed = {"num_buckets": 1009, "salt": [3, 5], **parts}
        return {
            **applied(text, "to_hash_bucket to_hash_bucket_fast", x, 2**62 + 1),
            "strong": text.to_hash_bucket_strong(x, 1009, [7, -2]),
            "cross": tf.sparse.cross(sparse, separator="/"),
            "cross_hashed": tf.sparse.cross_hashed(sparse),
            "cross_buckets": tf.sparse.cross_hashed(sparse, 1009, 12),
            "salted": raw.SparseCrossHashed(strong_hash=False, **hashed),
            "salted_strong": raw.SparseCrossHashed(
                strong_hash=True, **hashed | {"dense_inputs": [column]}
            ),
            "ragged": tf.ragged.cross([column, lengths, sparse[0]]),
            "ragged_hashed": tf.ragged.cross_hashed([column, lengths, sparse[0]], 1009),
        }

    compare(function, *CALLS[:2])


def test_tables(tmp_path):
    vocabulary = tmp_path / "vocabulary.txt"
    vocabulary.write_bytes("a,1.5,7\r\nGröße,-2,8\n,3e2,9\nlast,4,10".encode())
    lookup = tf.lookup

    def from_file(*columns, default=-1, **options):
        initializer = lookup.TextFileInitializer(
            str(vocabulary), *columns, delimiter=",", **options
        )
        return lookup.StaticHashTable(initializer, default)

    pairs = lookup.KeyValueTensorInitializer(["a", ","], tf.constant([1, 0], tf.int64))
    by_text = {
        "line_numbers": from_file(tf.string, 0, tf.int64, -1, value_index_offset=5),
        "columns": from_file(tf.string, 0, tf.float32, 1, vocab_size=3),
        "int32": from_file(tf.string, 0, tf.int32, 2, value_index_offset=5),
        "buckets": lookup.StaticVocabularyTable(pairs, 5),
        "mutable": lookup.experimental.MutableHashTable(tf.string, tf.float32, 9.0),
    }
    by_text["mutable"].insert(["a", " "], floats(2))
    by_number = {
        "lines": from_file(tf.int64, -1, tf.string, -2, default="?"),
        "fields": from_file(tf.int64, 2, tf.string, 0, default="?"),
    }

    def function(x, ids):
        return {
            **{name: table.lookup(x) for name, table in by_text.items()},
            **{name: table.lookup(ids) for name, table in by_number.items()},
            "size": by_text["columns"].size(),
        }

    calls = [call | {"ids": integers(-1, 12, len(call["x"]), 3, dtype="int64")} for call in CALLS]
    compare(function, *calls, keep=[by_text, by_number])


@pytest.mark.parametrize(
    ("contents", "problem"),
    [("a\n\nb\n", "line 2 of words.txt is empty"), ("a\nb\na\n", "lines 1 and 3 .* one key")],
)
def test_a_damaged_vocabulary_is_refused(tmp_path, contents, problem):
    (tmp_path / "words.txt").write_text("a\n")
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )
    find = tf.function(module.table.lookup).get_concrete_function(tf.TensorSpec([1], tf.string))
    tf.saved_model.save(module, tmp_path / "model", find)
    (tmp_path / "model" / "assets" / "words.txt").write_text(contents)
    with pytest.raises(tf.errors.OpError):
        tf.saved_model.load(tmp_path / "model")
    with pytest.raises(ModelError, match=problem):
        Converted(tmp_path / "model")

"""Writes checkpoints and records, also by hand for what TensorFlow's writers will not produce."""

import struct

import cramjam

from cellmill.formats import CheckpointWriter
from cellmill.formats.checkpoint.table import TableReader, write_table
from cellmill.formats.wire import crc32c, masked, varint
from cellmill.protos.checkpoint_pb2 import BundleEntryProto, BundleHeaderProto

MAGIC = bytes.fromhex("57fb808b247547db")


def write_checkpoint(prefix, tensors, version=2, type_name=None):
    with CheckpointWriter(prefix, version) as writer:
        for name, value in tensors.items():
            writer.add(name, value, type_name)
    return prefix


def replace_file(path, data):
    """Makes a new file, since the old one may be mapped, read-only or linked from elsewhere."""
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    return path


def tf_record(data):
    parts = struct.pack("<Q", len(data)), data
    return b"".join(part + struct.pack("<I", masked(crc32c(part))) for part in parts)


def read_configs(path):
    return {key: bytes(value) for key, value in TableReader(memoryview(path.read_bytes())).items()}


def write_entries(path, entries):
    with path.open("wb") as file:
        write_table(file, sorted(entries.items()))


def edit_entry(path, key, kind, change):
    """Changes one message of a table, and keeps the table's checksums right."""
    entries = read_configs(path)
    message = kind.FromString(entries[key])
    change(message)
    write_entries(path, entries | {key: message.SerializeToString()})


def block(entries):
    body = b"".join(
        b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in entries
    )
    return body + struct.pack("<II", 0, 1)


def one_block_table(stored, compression=0):
    """A table whose only data block has these stored bytes."""
    data = b""

    def append(body, kind):
        nonlocal data
        handle = varint(len(data)) + varint(len(body))
        typed = body + bytes([kind])
        data += typed + struct.pack("<I", masked(crc32c(typed)))
        return handle

    index = block([(b"\xff", append(stored, compression))])
    handles = append(block([]), 0) + append(index, 0)
    return data + handles.ljust(40, b"\0") + MAGIC


def snappy_table(entries):
    return one_block_table(bytes(cramjam.snappy.compress_raw(block(sorted(entries.items())))), 1)


def swap_byte_order(prefix, arrays):
    """Turns a V2 checkpoint of these arrays into what a big-endian machine writes."""
    index = prefix.with_suffix(".index")
    entries, data = read_configs(index), b""
    for name, array in arrays.items():
        if array.dtype == object:
            lengths = b"".join(struct.pack(">I", len(item)) for item in array.flat)
            tail = struct.pack(">I", masked(crc32c(lengths))) + b"".join(array.flat)
            stored = b"".join(varint(len(item)) for item in array.flat) + tail
            covered = lengths + tail
        else:
            words = array.view("u2") if array.dtype.name == "bfloat16" else array
            stored = covered = words.astype(words.dtype.newbyteorder(">")).tobytes()
        entry = BundleEntryProto.FromString(entries[name.encode()])
        entry.offset, entry.crc32c = len(data), masked(crc32c(covered))
        entries[name.encode()], data = entry.SerializeToString(), data + stored
    entries[b""] = BundleHeaderProto(num_shards=1, endianness="BIG").SerializeToString()
    write_entries(index, entries)
    prefix.with_suffix(".data-00000-of-00001").write_bytes(data)

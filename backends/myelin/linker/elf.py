"""Lays out a relocatable ELF object as one block that runs at any address.

It takes what `objects` writes and no more: x86-64 or AArch64, little-endian, with no writable
data and no outside symbols. Every reference is then relative, so the block needs no fixing up
once it is placed on a page boundary.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from ....base.errors import FormatError

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))
_PROGBITS, _SYMTAB, _RELA = 1, 2, 4
_WRITABLE, _ALLOCATED = 1, 2
_LOCAL = 0

# R_X86_64_PC32 and PLT32, and R_AARCH64_PREL32. The two machines' numbers do not overlap.
_RELATIVE_32 = {2, 4, 261}
# The others are AArch64's. They patch a field of an instruction.
_JUMPS = {282, 283}
_PAGE = 275
# The offset within a page, with the log of the access size that scales it.
_PAGE_OFFSETS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


class Image(NamedTuple):
    data: bytearray
    exports: dict[str, int]  # offsets into the data


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def _patch(image: bytearray, kind: int, place: int, goal: int) -> None:
    if kind in _RELATIVE_32:
        struct.pack_into("<i", image, place, goal - place)
        return
    if kind in _JUMPS and abs(goal - place) < 1 << 27:
        field = ((goal - place) >> 2) & 0x3FFFFFF
    elif kind == _PAGE:
        pages = (goal >> 12) - (place >> 12)
        field = (pages & 3) << 29 | ((pages >> 2) & 0x7FFFF) << 5
    elif kind in _PAGE_OFFSETS:
        field = ((goal & 0xFFF) >> _PAGE_OFFSETS[kind]) << 10
    else:
        raise FormatError(f"the object has a relocation of type {kind} that cannot be applied")
    struct.pack_into("<I", image, place, struct.unpack_from("<I", image, place)[0] | field)


def _lay_out(data: bytes) -> Image:
    (table,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
    sections = [
        _Section(*_SECTION.unpack_from(data, table + index * _SECTION.size))
        for index in range(count)
    ]
    contents = [data[section.offset : section.offset + section.size] for section in sections]

    image, starts = bytearray(), {}
    for index, section in enumerate(sections):
        if section.flags & _WRITABLE:
            raise FormatError("the object has writable data")
        if section.kind == _PROGBITS and section.flags & _ALLOCATED:
            image += bytes(-len(image) % max(section.alignment, 1))
            starts[index] = len(image)
            image += contents[index]

    symbol_table = [section.kind for section in sections].index(_SYMTAB)
    names = contents[sections[symbol_table].link]
    places, exports, missing = {}, {}, []
    for index, symbol in enumerate(_SYMBOL.iter_unpack(contents[symbol_table])):
        name_at, info, _, home, offset, _ = symbol
        name = names[name_at : names.index(0, name_at)].decode()
        if home in starts:
            places[index] = starts[home] + offset
            if info >> 4 != _LOCAL:
                exports[name] = places[index]
        elif name and not home:
            missing.append(name)
    if missing:
        raise FormatError(f"the object needs symbols that it lacks: {', '.join(sorted(missing))}")

    for section, content in zip(sections, contents, strict=True):
        if section.kind == _RELA and section.info in starts:
            for offset, kind, index, addend in _RELOCATION.iter_unpack(content):
                _patch(image, kind, starts[section.info] + offset, places[index] + addend)
    return Image(image, exports)


def lay_out(data: bytes) -> Image:
    """Joins an object's sections and applies its relocations."""
    if not data.startswith(_MAGIC):
        raise FormatError("the object is not a 64-bit little-endian ELF file")
    try:
        return _lay_out(data)
    except FormatError:
        raise
    except (struct.error, LookupError, ValueError) as error:
        raise FormatError(f"the object is damaged: {error}") from error

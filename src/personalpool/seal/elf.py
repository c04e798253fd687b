"""What a 64-bit binary needs of the system that runs it. The layouts are those of elf(5).

This runs in the watcher, which has only the standard library, while the job's files still exist.
"""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
# The CPU, and where the sections' headers are, their size and their number.
_HEADER = struct.Struct("<18xH20xQ10xHH")
_SECTION = struct.Struct("<4xI16xQQII")  # type, offset, size, its table of strings, and a count
_DYNAMIC, _VERSIONS_NEEDED = 6, 0x6FFFFFFE  # types of section
_NEEDED_LIBRARY = 1  # a tag in the dynamic section
_FILE = struct.Struct("<2xH4xII")  # its number of versions, and how far on they and the next are
_VERSION = struct.Struct("<4xH2xII")  # flags, name, and how far on the next is
_WEAK = 2


class Needs(NamedTuple):
    libraries: list[str]
    glibc: str  # the oldest that will do, like "2.34". Empty for a static binary.
    machine: int  # the number of its CPU


def needs(data: bytes | mmap.mmap) -> Needs:
    """Raises `struct.error` or IndexError for a damaged file."""
    machine, start, size, count = _HEADER.unpack_from(data)
    sections = [_SECTION.unpack_from(data, start + size * number) for number in range(count)]
    libraries, versions = [], []
    for kind, offset, length, link, entries in sections:
        if kind == _DYNAMIC:
            tags = struct.iter_unpack("<qQ", data[offset : offset + length])
            names = (value for tag, value in tags if tag == _NEEDED_LIBRARY)
            libraries += [_string(data, sections[link][1] + name) for name in names]
        elif kind == _VERSIONS_NEEDED:
            places = _version_names(data, offset, entries)
            versions += [_string(data, sections[link][1] + place) for place in places]
    of_glibc = [each.removeprefix("GLIBC_") for each in versions if each.startswith("GLIBC_2.")]
    return Needs(libraries, max(of_glibc, key=as_numbers, default=""), machine)


def as_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".") if part.isdecimal())


def _version_names(data: bytes | mmap.mmap, offset: int, files: int) -> Iterator[int]:
    for _ in range(files):
        count, first, next_file = _FILE.unpack_from(data, offset)
        place = offset + first
        for _ in range(count):
            flags, name, next_version = _VERSION.unpack_from(data, place)
            if not flags & _WEAK:
                yield name
            place += next_version
        if not next_file:
            return
        offset += next_file


def _string(data: bytes | mmap.mmap, offset: int) -> str:
    return data[offset : data.find(b"\0", offset)].decode(errors="replace")

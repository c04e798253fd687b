"""A file that reads as a grid proxy: a certificate and its key. Nobody has vouched for it.

A slot has only the standard library, so this writes the DER of RFC 5280 and RFC 8017 itself.
"""

from __future__ import annotations

import base64
import hashlib
import os
import time

# Two well-known primes, so the key is no secret and takes no time to find.
_P, _Q = 2**1279 - 1, 2**2203 - 1
_MODULUS, _EXPONENT = _P * _Q, 65537

_INTEGER, _BITS, _OCTETS, _UTF8, _TIME, _SEQUENCE, _SET = 2, 3, 4, 12, 23, 48, 49  # DER's tags
# Object identifiers. The algorithms have their empty parameters.
_COMMON_NAME = bytes.fromhex("0603550403")
_RSA = bytes.fromhex("300d06092a864886f70d0101010500")
_SHA256 = bytes.fromhex("300d06096086480165030402010500")
_SHA256_WITH_RSA = bytes.fromhex("300d06092a864886f70d01010b0500")


def pem(user: str, begins: int, ends: int) -> bytes:
    private = pow(_EXPONENT, -1, (_P - 1) * (_Q - 1))
    name = _der(_SEQUENCE, _COMMON_NAME, _der(_UTF8, os.fsencode(f"pretend proxy of {user}")))
    subject = _der(_SEQUENCE, _der(_SET, name))
    validity = _der(_SEQUENCE, _time(begins), _time(ends))
    public_key = _der(_SEQUENCE, _RSA, _der(_BITS, b"\0", _integers(_MODULUS, _EXPONENT)))
    serial = _der(_INTEGER, b"\1")
    body = _der(_SEQUENCE, serial, _SHA256_WITH_RSA, subject, validity, subject, public_key)
    signature = _der(_BITS, b"\0", _signature(body, private))
    helpers = (private % (_P - 1), private % (_Q - 1), pow(_Q, -1, _P))
    key = _integers(0, _MODULUS, _EXPONENT, private, _P, _Q, *helpers)
    certificate = _der(_SEQUENCE, body, _SHA256_WITH_RSA, signature)
    return _armoured("CERTIFICATE", certificate) + _armoured("RSA PRIVATE KEY", key)


def _signature(body: bytes, private: int) -> bytes:
    size = (_MODULUS.bit_length() + 7) // 8
    digest = _der(_SEQUENCE, _SHA256, _der(_OCTETS, hashlib.sha256(body).digest()))
    padded = b"\0\1" + (b"\0" + digest).rjust(size - 2, b"\xff")
    return pow(int.from_bytes(padded, "big"), private, _MODULUS).to_bytes(size, "big")


def _der(tag: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    if len(content) < 0x80:
        return bytes([tag, len(content)]) + content
    length = len(content).to_bytes(2, "big").lstrip(b"\0")
    return bytes([tag, 0x80 + len(length)]) + length + content


def _integers(*numbers: int) -> bytes:
    encoded = (number.to_bytes(number.bit_length() // 8 + 1, "big") for number in numbers)
    return _der(_SEQUENCE, *(_der(_INTEGER, each) for each in encoded))


def _time(seconds: int) -> bytes:
    return _der(_TIME, time.strftime("%y%m%d%H%M%SZ", time.gmtime(seconds)).encode())


def _armoured(label: str, data: bytes) -> bytes:
    text = base64.b64encode(data).decode()
    lines = (text[start : start + 64] for start in range(0, len(text), 64))  # PEM's width
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----\n"]).encode()

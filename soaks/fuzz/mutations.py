"""Random changes to bytes and to JSON, and the checksums that a forger would mend."""

import json
import re
import struct

import xxhash

from one_embedding._io import documents
from one_embedding._io.files import digest_of

_NUMBERS = [
    0,
    1,
    -1,
    2,
    3,
    7,
    255,
    4096,
    65535,
    2**20,
    2**31 - 1,
    2**31,
    2**32,
    2**40,
    2**63 - 1,
    2**63,
    2**64,
    10**400,
]
_NAMES = ["", ".", "..", "../x", "/dev/zero", "a/b", "\0", "\ud800", "x" * 5000, "000000.seg", "data.mdb", "row_sum"]
_VALUES = [*_NUMBERS, *_NAMES, None, True, 0.5, -1e300, [], {}, [[]], [None], [1] * 300, {"type": "normal"}, "int8"]
_TOKENS = [
    *(bytes([byte]) for byte in b' \t\r\n\0:#.,-+e"|()]}02'),
    *(b"nan", b"inf", b"1e99", b"\xef\xbb\xbf", b"\xff", "٣".encode(), b"\r\n", b"\x0b", b"2\x86", b"h\x01", b"\x85"),
]


def changed_bytes(random, data):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 1, 2, 3, 8])):
        at, size = random.randint(0, len(data)), random.choice([1, 1, 2, 4, 8, 16, 100])
        kind, number = random.randrange(9), random.choice(_NUMBERS)
        if kind == 0 and at < len(data):
            data[at] ^= 1 << random.randrange(8)
        elif kind == 1:
            data[at : at + size] = random.randbytes(size)
        elif kind == 2:
            at -= at % random.choice([1, 4, 8])
            data[at : at + size] = (number % 256**size).to_bytes(size, "little")
        elif kind == 3:
            del data[at : at + size if random.random() < 0.8 else None]
        elif kind == 4:
            data[at:at] = random.choice(_TOKENS) * random.choice([1] * 30 + [2, 70, 200_000])
        elif kind == 5:
            data[at:at] = data[at : at + size] * random.choice([1] * 30 + [70, 20_000])
        elif kind == 6:
            other = random.randint(0, len(data))
            data[at : at + size] = data[other : other + size]
        elif digits := re.compile(rb"\d+").search(data, at):
            data[digits.start() : digits.end()] = str(number).encode()
    return bytes(data)


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])


def forge_document(random, path):
    """Change members at any depth, and give the document a right checksum."""
    body = json.loads(path.read_bytes())
    kind, version, _ = map(body.pop, ("format", "version", "checksum"))
    for _ in range(random.choice([1, 1, 2, 3])):
        places, choice = list(_places(body)), random.randrange(6)
        (node, key), (other, other_key) = random.choice(places), random.choice(places)
        if choice == 0:
            del node[key]
        elif choice == 1 and isinstance(node, list):
            node.insert(key, json.loads(json.dumps(random.choice(node))))
        elif choice == 2 and type(node[key]) is int:
            node[key] += random.choice([-1, 1])
        else:
            node[key] = json.loads(json.dumps(other[other_key] if choice == 3 else random.choice(_VALUES)))
    documents.write_document(path, kind, version, body)


def sign_segment(path, record_bytes):
    """Make a segment's checksums fit whatever it now holds."""
    data = bytearray(path.read_bytes())
    if len(data) >= 40:
        first, (records, _) = 16 + int.from_bytes(data[12:16], "little"), struct.unpack("<QQ", data[-24:-8])
        for end in range(first + record_bytes, min(first + records * record_bytes, len(data) - 24) + 1, record_bytes):
            data[end - 4 : end] = xxhash.xxh64_digest(bytes(data[end - record_bytes : end - 4]))[:3:-1]
        path.write_bytes(data[:-8] + xxhash.xxh3_64_digest(bytes(data[:-8])))


def sign_entries(document):
    """Make a document's sizes and digests fit the files that it names."""
    body = json.loads(document.read_bytes())
    kind, version, _ = map(body.pop, ("format", "version", "checksum"))
    for entry in (node[key] for node, key in _places(body) if isinstance(node[key], dict) and "file" in node[key]):
        path = document.with_name(entry["file"])
        entry["digest"] = path.read_bytes()[-8:].hex() if path.suffix == ".seg" else digest_of(path)
        entry |= {"size": path.stat().st_size} if "size" in entry else {}
    if "data" in body:
        body["digest"] = digest_of(document.with_name(body["data"]) / "tensors.safetensors")
    documents.write_document(document, kind, version, body)

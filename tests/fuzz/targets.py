"""What must hold for any bytes at all, and well-formed inputs for a fuzzer to start from."""

import gzip
import struct
import zlib

import hpack
from google.protobuf.message import DecodeError

from infercache.protocol.digest import HASHES
from infercache.protocol.headers import HeaderFilter, KeyedHeaders
from infercache.protocol.key import Keyspace
from infercache.protocol.kserve.bulk import is_cheap_to_parse, without_tensors
from infercache.protocol.kserve.key import derive_key
from infercache.protocol.kserve.pieces import IncrementalScan
from infercache.protocol.kserve.request import read_pieces, read_request
from infercache.protocol.status import RpcError
from infercache.transport.framing import Deframer
from infercache.transport.header_repair import BadHeadersError, HeaderRepair
from infercache_protos import inference
from tests.fuzz.json_key import json_key, json_seeds
from tests.fuzz.translator import body_seeds, translator

LIMIT = 2048
HASH = HASHES["xxh3"]
NO_HEADERS = KeyedHeaders(())
EVERY_HEADER = HeaderFilter(frozenset(), None, "")
"""Shared by all inputs, so that its memos are fuzzed too."""


def key_of(request, triton):
    return derive_key(Keyspace(HASH, b"", triton, EVERY_HEADER, str(triton)), NO_HEADERS, request)


def read_in_pieces(pieces):
    scanned = IncrementalScan(lambda _start: HASH)
    for piece in pieces:
        scanned.feed(piece)
    return read_pieces(pieces, scanned)


def scanner(data):
    """A request that may be cached reads as protobuf reads it, and is keyed by what it means."""
    request = read_request(data)
    cheap, routing_fields = is_cheap_to_parse(data), without_tensors(data)
    for size in (1, 7):
        unjoined = read_in_pieces(pieces(data, size))
        assert (unjoined.bypass, unjoined.size) == (request.bypass, len(data))
        assert request.bypass or key_of(unjoined, True) == key_of(request, True)
        assert (unjoined.id, unjoined.tensors) == (request.id, request.tensors)
        assert unjoined.message == data
    if request.bypass:
        return
    try:
        expected = inference.ModelInferRequest.FromString(data)
    except DecodeError:
        raise AssertionError("protobuf refuses a request that would be cached") from None
    canonical = expected.SerializeToString(deterministic=True)
    seen = inference.ModelInferRequest(id=request.id.decode())
    seen.MergeFrom(request.envelope.parsed)
    seen.raw_input_contents.extend(map(bytes, request.tensors))
    assert seen.SerializeToString(deterministic=True) == canonical
    if cheap:
        assert (
            inference.ModelInferRequest.FromString(routing_fields).model_name == expected.model_name
        )
    expected.id = "another"
    same = read_request(expected.SerializeToString())
    if expected.raw_input_contents:
        expected.raw_input_contents[-1] += b"\0"
    else:
        expected.outputs.add(name="another")
    different = read_request(expected.SerializeToString())
    for tensor in expected.inputs if request.envelope.is_typed else []:
        tensor.contents.bytes_contents.append(b"")
        assert key_of(read_request(expected.SerializeToString()), True) != key_of(different, True)
    for triton in (False, True):
        assert key_of(same, triton) == key_of(request, triton) != key_of(different, triton)


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def plainly_deframed(body):
    """The messages and whether one is unfinished, or None if a prefix is to be refused."""
    messages = []
    while len(body) >= 5:
        flag, length = body[0], int.from_bytes(body[1:5])
        if flag > 1 or length > LIMIT:
            return None
        if len(body) < 5 + length:
            break
        messages.append((bool(flag), body[5 : 5 + length]))
        body = body[5 + length :]
    return messages, bool(body)


def deframer(data):
    """Two bytes choose the encoding and the cuts into frames and reads, which must not count."""
    choice, body = int.from_bytes(data[:2]), data[2:]
    encoding, inflate = ((b"gzip", gzip.decompress), (b"deflate", zlib.decompress))[choice & 1]
    reader = Deframer(encoding, LIMIT)
    reads = pieces(pieces(body, choice // 8 + 1), choice // 2 % 4 + 1)
    try:
        messages = [each for frames in reads for frame in frames for each in reader.feed(frame)]
    except RpcError:
        assert plainly_deframed(body) is None
        return
    assert (messages, reader.mid_message) == plainly_deframed(body)
    for message in (message for compressed, message in messages if compressed):
        try:
            inflated = reader.inflate(message)
        except RpcError:
            continue
        assert len(inflated) <= LIMIT and inflated == inflate(message)


def repaired(reads):
    repair = HeaderRepair(LIMIT, LIMIT)
    try:
        return b"".join(map(repair.feed, reads))
    except BadHeadersError:
        return None


def header_repair(data):
    """The size of the reads makes no difference, and what was repaired needs no more repairing."""
    size, frames = int.from_bytes(data[:1]) + 1, data[1:]
    whole = repaired([frames])
    assert repaired(pieces(frames, size)) == whole
    if whole is not None:  # None again if the escapes took a block over the limit
        assert repaired([whole]) in (whole, None)


def request_seeds():
    raw = inference.ModelInferRequest(
        model_name="m", model_version="1", id="é", raw_input_contents=[b"a", bytes(200)]
    )
    raw.parameters["priority"].int64_param = 1
    for name in "yx":
        raw.inputs.add(name=name, datatype="UINT8", shape=[1]).parameters["p"].bool_param = True
    raw.outputs.add(name="z").parameters["q"].string_param = "text"
    typed = inference.ModelInferRequest(model_name="m")
    typed.inputs.add(name="x", shape=[2], contents={"int_contents": [1, -1]})
    typed.inputs.add(name="y", contents={"fp32_contents": [0.5], "bytes_contents": [b"a"]})
    plain = inference.ModelInferRequest(model_name="m", id="a")
    for field, values in {
        "bool_contents": [True, False],
        "int_contents": [0, 300, 1 << 27],
        "fp64_contents": [0.5],
        "bytes_contents": [b"a", b"", bytes(130)],
    }.items():
        plain.inputs.add(name=field[:3], contents={field: values})
    return [each.SerializeToString(deterministic=True) for each in (raw, typed, plain)]


def message_seeds():
    def framed(flag, message):
        return struct.pack(">BI", flag, len(message)) + message

    return [
        b"\0\2" + framed(0, b"plain") + framed(1, gzip.compress(b"text" * 9, mtime=0)),
        b"\0\5" + framed(1, zlib.compress(bytes(LIMIT))) + framed(0, b""),
        b"\0\1" + framed(1, zlib.compress(bytes(LIMIT + 1))),
        b"\x20\0" + framed(0, bytes(LIMIT)) + framed(0, b"a"),
        b"\x20\2" + framed(0, bytes(2000)) + framed(0, bytes(LIMIT)) + framed(0, b"a"),
    ]


def frame_seeds():
    def frame(kind, flags, payload):
        return struct.pack(">IBI", len(payload) << 8 | kind, flags, 1) + payload

    encoder = hpack.Encoder()
    opening = encoder.encode([(":status", "200"), ("x-note", " a ")])
    closing = encoder.encode([("grpc-message", "no "), ("x-note", " a ")], huffman=False)
    padded = frame(1, 0x2C, b"\2" + bytes(5) + opening + b"\0\0")
    continued = frame(1, 1, closing[:4]) + frame(9, 4, closing[4:])
    return [b"\3" + padded + frame(0, 0, b"body") + continued]


TARGETS = {
    "scanner": (scanner, request_seeds),
    "translator": (translator, body_seeds),
    "json-key": (json_key, json_seeds),
    "deframer": (deframer, message_seeds),
    "header-repair": (header_repair, frame_seeds),
}

"""libnghttp2 accepts a gRPC server's headers once they are repaired, however reads cut them."""

import struct
from unittest.mock import Mock

import hpack
import ngh2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infercache.transport.grpc_headers import reply_from
from infercache.transport.header_repair import BadHeadersError, HeaderRepair

DATA, HEADERS, SETTINGS, CONTINUATION = 0, 1, 4, 9
END_STREAM, END_HEADERS, PADDED, PRIORITY = 1, 4, 8, 0x20
SHORT = hpack.Encoder().huffman_coder
REQUEST = [(b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"a"), (b":path", b"/a")]


def frame(kind, flags, payload, stream_id=1):
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream_id) + payload


def server_bytes(message, body):
    encoder = hpack.Encoder()
    opening = encoder.encode([(":status", "200"), ("x-note", "kept ")])
    closing = encoder.encode([("grpc-status", "3"), ("grpc-message", message), ("x-note", "kept ")])
    return (
        frame(SETTINGS, 0, b"", 0)
        + frame(HEADERS, END_HEADERS | PADDED | PRIORITY, b"\2" + bytes(5) + opening + b"\0\0")
        + frame(DATA, 0, body)
        + frame(HEADERS, END_STREAM, closing[:3])
        + frame(CONTINUATION, END_HEADERS, closing[3:])
    )


def events_after(pieces):
    client = ngh2.Connection(ngh2.Role.CLIENT)
    client.initiate_connection()
    client.send_request(REQUEST, end_stream=True)
    client.data_to_send()
    for piece in pieces:
        client.receive_data(piece)
    return client.events()


@settings(max_examples=30)
@given(st.sampled_from([" a b ", "plain", " ", "x " * 4500]), st.binary(), st.integers(1, 999))
def test_the_status_and_the_data_survive(message, body, cut):
    sent, repair = server_bytes(message, body), HeaderRepair(1 << 20, 1 << 20)
    cut *= 1 + len(sent) // 1000
    reads = (sent[start : start + cut] for start in range(0, len(sent), cut))
    events = events_after(map(repair.feed, reads))
    (trailers,) = (event for event in events if isinstance(event, ngh2.TrailersReceived))
    reply = reply_from(trailers.headers)
    assert (reply.code, reply.message, reply.trailers) == (3, message, ((b"x-note", b"kept"),))
    assert b"".join(e.data for e in events if isinstance(e, ngh2.DataReceived)) == body


@given(st.lists(st.sampled_from(["0", "0", "0", "3", "5 ", "x" * 2100, "y" * 2100]), max_size=30))
def test_a_block_that_repeats_is_read_against_the_table_of_its_time(statuses):
    encoder, repair = hpack.Encoder(), HeaderRepair(1 << 20, 1 << 20)
    decoder = hpack.Decoder()
    for status in statuses:
        sent = frame(HEADERS, END_HEADERS, encoder.encode([("grpc-status", status)], huffman=False))
        assert decoder.decode(repair.feed(sent)[9:]) == [("grpc-status", status.strip())]


def test_libnghttp2_still_needs_it():
    events = events_after([server_bytes("ends in a space ", b"")])
    assert not any(isinstance(event, ngh2.TrailersReceived) for event in events)


@pytest.mark.parametrize("block", [b"\xff\xff\xff\xff\x7f", bytes(2000)])
def test_a_broken_or_oversized_block_is_refused(block):
    with pytest.raises(BadHeadersError):
        HeaderRepair(1000, 1000).feed(frame(HEADERS, END_HEADERS, block))


@pytest.mark.parametrize("huffman", [False, True])
@pytest.mark.parametrize("letters", ["e", "a&", "~X%C3%A9"])
def test_an_outsize_text_is_cut_and_the_table_stays_in_step(letters, huffman):
    encoder, repair = hpack.Encoder(), HeaderRepair(1 << 20, 1 << 20)
    text = letters * (110_000 // len(letters))
    # The encoder's Huffman coding takes quadratic time, so a repeating stretch is coded once.
    coded = encoder.huffman_coder.encode(letters.encode() * 8) * (len(text) // len(letters) // 8)
    encoder.huffman_coder = Mock(encode=lambda s: coded if len(s) > 999 else SHORT.encode(s))
    usual = [("grpc-status", "3"), ("x-note", "kept")]
    read, decoder = [], hpack.Decoder()
    for headers in (usual, [usual[0], ("grpc-message", text), usual[1]], usual):
        sent = frame(HEADERS, END_HEADERS, encoder.encode(headers, huffman=huffman))
        read.append(decoder.decode(repair.feed(sent)[9:]))
    start = read[1].pop(1)[1].removesuffix("... [cut short by infercache]")
    assert (text.startswith(start), 4000 < len(start) <= 4096) == (True, True)
    assert read == [usual] * 3

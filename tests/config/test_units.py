"""Sizes, durations and addresses: what is read, and what is refused."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infercache.config.units import (
    format_size,
    parse_duration,
    parse_duration_or_never,
    parse_size,
    split_address,
)


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_size, "1048576", 1 << 20),
        (parse_size, "1_048_576 bytes", 1 << 20),
        (parse_size, "256MiB", 256 << 20),
        (parse_size, "256Mi", 256 << 20),
        (parse_size, "256 MB", 256_000_000),
        (parse_size, "256mb", 256_000_000),
        (parse_size, "1.5GiB", 3 << 29),
        (parse_size, "1.1kB", 1100),
        (parse_size, "0100", 100),
        (parse_duration, "90s", 90),
        (parse_duration, "1h30m", 5400),
        (parse_duration, "1 hour 30 min", 5400),
        (parse_duration, "250ms", 0.25),
        (parse_duration, "1.5D", 129600),
        (parse_duration, "0", 0),
        (parse_duration, 2.5, 2.5),
        (parse_duration_or_never, "Never", math.inf),
        (split_address, "triton:8001", ("triton", 8001)),
        (split_address, "[::1]:0", ("::1", 0)),
    ],
)
def test_read(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_size, "256M", "ambiguous; write 256MiB .* or 256MB"),
        (parse_size, "256m", "ambiguous"),
        (parse_size, "256Mb", "may mean bits"),
        (parse_size, "1,024", "not a size"),
        (parse_size, "1.024", "whole number"),
        (parse_size, "-1", "not a size"),
        (parse_size, True, "not a size"),
        (parse_size, "9" * 30, "more than any machine"),
        (parse_duration, "60", "ambiguous without a unit; write 60s"),
        (parse_duration, "1:30", "ambiguous"),
        (parse_duration, "1M", "months"),
        (parse_duration, "1h30", "not a duration"),
        (parse_duration, "-1s", "not a duration"),
        (parse_duration, "never", "not a duration"),
        (parse_duration, math.nan, "not a duration"),
        (parse_duration, "9" * 400 + "s", "hundred years"),
        (parse_duration_or_never, "forever", "or never"),
        (split_address, "triton", "not HOST:PORT"),
        (split_address, "8101", "127.0.0.1:8101"),
        (split_address, ":8101", "no host"),
        (split_address, "::1:8101", "for IPv6"),
        (split_address, "[triton]:1", "drop the brackets"),
        (split_address, "a:1,b:2", "not one HOST:PORT"),
        (split_address, "triton:65536", "no valid port"),
        (split_address, "http://triton:8001", "no scheme"),
    ],
)
def test_refused(parse, text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


def test_format_size():
    assert [format_size(n) for n in (0, 1023, 1536, 256 << 20)] == [
        *("0B", "1023B", "1.5KiB", "256MiB")
    ]


@given(st.integers(0, 1 << 55))
def test_a_formatted_size_reads_back(size):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.05)

"""Damaged input is refused in the reader's own way, and reads the same however it is cut.

Set FUZZ_ROUNDS for a longer run.
"""

import json
import os
import random
from contextlib import suppress
from itertools import pairwise

import pytest

from counterfoil import rawjson
from counterfoil.wire.content_length import ContentLength
from counterfoil.wire.framing import FramingError, Lines
from counterfoil.wire.messages import Message, Unreadable, decode
from counterfoil.wire.sse import EventParser

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "3000"))
REQUEST = b'{"jsonrpc":"2.0","id":1,"method":"m","params":{"a":["\\ud800",1.5e3,null,{}]}}'
REPLY = b'{"result":{"text":"\xc3\xa9\\n"},"jsonrpc":"2.0","id":"x"}'
PIECES = [
    *(bytes([byte]) for byte in b'{}[]",:\\\r\n \0\xff-0'),
    *(b"\xef\xbb\xbf", b"\r\n", b"NaN", b"1e999", b"9" * 30, b"9" * 5000, b"[" * 600, b"\\ud800"),
    *(b"data:", b"id:", b"retry:", b"event:", b"Content-Length:", b'"id":', b"true", b"\xc2\xb2"),
]


def damaged(*samples):
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        data = chance.choice(samples)
        for _ in range(chance.randint(1, 4)):
            at = chance.randint(0, len(data))
            data = data[:at] + chance.choice([b"", *PIECES]) + data[at + chance.randint(0, 4) :]
        yield data, chance


def read(reader, data, cuts):
    edges = sorted({0, len(data), *cuts})
    items = []
    with suppress(FramingError):
        for start, end in pairwise(edges):
            items += reader.feed(data[start:end])
    return ["unreadable" if isinstance(item, Unreadable) else item for item in items]


@pytest.mark.parametrize(
    ("make", "sample"),
    [
        (Lines, b"%b\n%b\r\n\n" % (REQUEST, REPLY)),
        (lambda: Lines(limit=len(REQUEST)), b"%b\n%b\r\n\n" % (REQUEST, REPLY)),
        (ContentLength, b"".join(map(ContentLength().frame, (REQUEST, REPLY)))),
        (EventParser, b"id: 1\r\nretry: 5\ndata: %b\n\n: c\revent: e\rdata\r\r" % REPLY),
    ],
    ids=["lines", "lines at their limit", "content-length", "events"],
)
def test_a_damaged_stream_reads_the_same_however_it_is_cut(make, sample):
    for data, chance in damaged(sample):
        cuts = [chance.randint(0, len(data)) for _ in range(chance.randint(1, 12))]
        assert read(make(), data, cuts) == read(make(), data, []), (data, cuts)


def test_a_damaged_message_is_unreadable_or_is_what_the_standard_library_reads():
    for data, _ in damaged(REQUEST, REPLY, b"[%b,%b]" % (REQUEST, REPLY)):
        message = decode(data)
        if isinstance(message, Message):
            text = data.decode("utf-8-sig", "replace")
            expected = json.loads(text, strict=False, parse_int=lambda digits: digits)
            assert (message.method is None) == (expected.get("method") is None), data
            assert bool(message.params) == ("params" in expected), data


@pytest.mark.parametrize("reader", ["loads", "members", "elements", "canonical"])
def test_damaged_json_raises_only_value_errors(reader):
    refused = 0
    for data, _ in damaged(REQUEST, b"[%b,%b]" % (REQUEST, REPLY)):
        try:
            getattr(rawjson, reader)(data)
        except ValueError:
            refused += 1
    assert 0 < refused < ROUNDS

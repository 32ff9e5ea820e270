"""Lines and server-sent events, however the bytes are cut."""

import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.wire.framing import Lines
from counterfoil.wire.sse import EventParser, StreamEvent

CUTS = st.lists(st.integers(0, 150), max_size=30)


def feed_in_pieces(reader, data, cuts):
    edges = sorted({0, len(data), *(cut for cut in cuts if cut < len(data))})
    pieces = (data[start:end] for start, end in pairwise(edges))
    return [item for piece in pieces for item in reader.feed(piece)]


@given(CUTS)
def test_lines_at_the_limit_pass_and_one_over_it_is_attributed(cuts):
    reply = b'{"result":"xxxxx","jsonrpc":"2.0","id":1}'
    lines = Lines(limit=len(reply))
    data = reply + b"\n\n" + reply.replace(b"x", b"xx", 1) + b"\n{}\n[]"
    first, second, third = feed_in_pieces(lines, data, cuts)
    assert (first, third, lines.feed(b"")) == (reply, b"{}", [b"[]"])
    assert (second.id, second.is_reply) == (1, True)


def test_a_blank_line_is_skipped_even_when_it_arrives_in_two_pieces():
    assert feed_in_pieces(Lines(), b"\r\n{}\n", [1]) == [b"{}"]


def test_line_breaks_between_tokens_do_not_break_a_frame():
    assert Lines().frame(b'{\r\n"a":\n"\\n"}') == b'{  "a": "\\n"}\n'


@pytest.mark.parametrize(
    ("make", "start"), [(Lines, b"{"), (EventParser, b"data: "), (EventParser, b": ")]
)
def test_an_endless_line_takes_bounded_memory(make, start):
    reader = make(limit=2**20)
    reader.feed(start)
    tracemalloc.start()
    for _ in range(500):
        reader.feed(b"x" * 65536 + b"y")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * 2**20


@given(CUTS, st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_events_are_the_same_however_they_arrive(cuts, newline):
    stream = (
        b"\xef\xbb\xbfdata:one\n\n: comment\n\nid: 1\nretry: 250\ndata:\n\n"
        b"event: endpoint\ndata:  two\ndata: lines\nid: 2\n\nid: 3\ndata: unfinished"
    )
    parser = EventParser()
    events = feed_in_pieces(parser, stream.replace(b"\n", newline), cuts)
    assert events == [StreamEvent("message", b"one"), StreamEvent("endpoint", b" two\nlines")]
    assert (parser.last_id, parser.retry_seconds) == ("2", 0.25)

    parser.restart()
    assert parser.feed(b"data: next\n\n") == [StreamEvent("message", b"next")]
    assert parser.last_id == "2"

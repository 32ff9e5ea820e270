import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.wire.content_length import MAX_HEADER_BYTES, ContentLength
from counterfoil.wire.framing import FramingError
from counterfoil.wire.messages import Unreadable

PIECES = [
    b"Content-Length: ",
    b"Content-Type: x",
    b"\r\n",
    b"\n",
    b"0",
    b"2",
    b"-1",
    b"{}",
    b"\xff",
]
noise = st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=30).map(b"".join)
cuts = st.lists(st.integers(1, 40), min_size=1, max_size=10)


def read(stream, sizes, limit=1000):
    """The messages, and whether the connection had to end."""
    framing, messages, position = ContentLength(limit), [], 0
    try:
        for size in sizes * (len(stream) + 1):
            messages += framing.feed(stream[position : position + size])
            position += size
    except FramingError:
        return messages, True
    return messages, False


def test_the_one_header_is_spelled_as_the_strictest_client_needs():
    assert ContentLength().frame("é".encode()) == b"Content-Length: 2\r\n\r\n\xc3\xa9"


@given(st.lists(noise, max_size=5), cuts)
def test_messages_arrive_whole_however_the_stream_is_cut(messages, sizes):
    stream = b"".join(map(ContentLength().frame, messages))
    assert read(stream, sizes) == (messages, False)


@given(noise, cuts)
def test_noise_reads_the_same_however_it_is_cut(junk, sizes):
    stream = ContentLength().frame(b"{}") + junk
    messages, _ = read(stream, sizes)
    assert messages[0] == b"{}"
    assert messages == read(stream, [len(stream)])[0]


def test_what_other_peers_write_is_read():
    stream = (
        b"content-length:2\r\nContent-Type: application/json\r\n\r\n{}\r\nContent-Length: 1\n\n1"
    )
    assert read(stream, [3]) == ([b"{}", b"1"], False)


def test_a_message_over_the_limit_is_skipped_and_named():
    large = b'{"jsonrpc":"2.0","id":7,"method":"x","params":"%b"}' % (b"a" * 5000)
    (skipped, after), ended = read(b"".join(map(ContentLength().frame, (large, b"{}"))), [512])
    assert isinstance(skipped, Unreadable)
    assert (skipped.id, after, ended) == (7, b"{}", False)


@pytest.mark.parametrize(
    "stream",
    [
        b'{"jsonrpc":"2.0"}\n',
        b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}",
        b"Content-Length: -2\r\n\r\n{}",
        b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}",
        b"Content-Type: x\r\n\r\n{}",
        b"Content-Length: " + b"9" * MAX_HEADER_BYTES,
    ],
    ids=["lines", "http", "negative", "twice", "missing", "endless"],
)
def test_bad_headers_end_the_connection_at_once(stream):
    with pytest.raises(FramingError, match="Content-Length: <bytes>"):
        ContentLength().feed(stream)

import json

import pytest

from counterfoil import rawjson
from counterfoil.wire import messages
from counterfoil.wire.messages import MAX_DEPTH, Message, RpcError, Unreadable, decode


@pytest.mark.parametrize("request_id", ["1", '"1"', "18446744073709551617", "1.5", '"\\ud800"'])
def test_an_id_comes_back_as_it_was_sent(request_id):
    message = decode(b'{"jsonrpc":"2.0","id":%b,"method":"m"}' % request_id.encode())
    assert b'"id":%b,' % request_id.encode() in messages.encode_result(message.id, b"{}")


@pytest.mark.parametrize("params", [b'{ "a" : 1.10 }', b'{"a":NaN}', b'["\\udc00"]', b'["\xff"]'])
def test_params_are_not_touched(params):
    message = decode(messages.encode_request(1, "m", params))
    assert (message.method, bytes(message.params)) == ("m", params)


def test_a_byte_order_mark_is_skipped():
    assert decode(b'\xef\xbb\xbf{"jsonrpc":"2.0","method":"m"}').method == "m"


def test_a_null_error_beside_a_result_is_no_error():
    message = decode(b'{"jsonrpc":"2.0","id":1,"result":{},"error":null}')
    assert (bytes(message.result), bool(message.error)) == (b"{}", False)


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b"ready", messages.PARSE_ERROR),
        (b"[INFO] ready", messages.PARSE_ERROR),
        (b'{"jsonrpc":"2.0",', messages.PARSE_ERROR),
        (b"[]", messages.INVALID_REQUEST),
        (b'{"id":1,"error":"a log line"}', messages.INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":true,"method":"m"}', messages.INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":1,"method":7}', messages.INVALID_REQUEST),
        (b'{"jsonrpc":"2.0","id":1}', messages.INVALID_REQUEST),
    ],
)
def test_what_is_no_message_is_described_and_answers_no_request(data, code):
    problem = decode(data)
    assert (problem.code, problem.is_reply) == (code, False)


def test_a_batch_keeps_its_good_messages():
    batch = decode(b'[{"jsonrpc":"2.0","method":"m"}, 1]')
    assert [type(item) for item in batch] == [Message, Unreadable]


def test_the_depth_limit_is_exact_and_ignores_strings():
    def nested(depth):
        return messages.encode_request(7, "m", b"[" * (depth - 1) + b"]" * (depth - 1))

    assert isinstance(decode(nested(MAX_DEPTH)), Message)
    assert decode(nested(MAX_DEPTH + 1)).id == 7
    assert "limit of 512 levels" in decode(nested(1_000_000)).reason
    wide = json.dumps(["\\", '"' + "[" * 2000, "", *[{}] * 2000]).encode()
    assert isinstance(decode(messages.encode_request(1, "m", wide)), Message)


@pytest.mark.parametrize(
    ("head", "tail", "expected"),
    [
        (b'{"jsonrpc":"2.0","id":5,"result":{"id":6,"a":"x', b'x","id":7}}', (5, True)),
        (b'{"result":{"id":6,"a":"x', b'x"},"jsonrpc":"2.0","id":"5"}\r', ("5", True)),
        (b'{"method":"m","params":{"a":"x', b'x"},"jsonrpc":"2.0","id":5}', (5, False)),
        (b'{"jsonrpc":"2.0","result":{"a":"x', b'x","id":7}}', (None, True)),
        (b"xxx", b',"jsonrpc":"2.0","id":5}', (None, False)),
    ],
)
def test_an_oversize_message_is_attributed_only_by_its_own_id(head, tail, expected):
    problem = messages.oversize(head, tail)
    assert (problem.id, problem.is_reply) == expected


def test_an_error_keeps_its_bytes_and_a_malformed_one_is_wrapped():
    body = b'{"code":1,"message":"m","novel":true}'
    assert RpcError.from_body(body).body == body
    assert json.loads(RpcError.from_body(b'"oops"').body)["data"] == "oops"


def test_large_exponents_are_spelled_out_up_to_a_limit():
    spelled = f'{{"a":[1{"0" * 40},15e-1],"b":"é"}}'.encode()
    assert rawjson.canonical(b'{"b":"\\u00e9","a":[1e40,1.50]}') == spelled
    with pytest.raises(ValueError, match="exponents of its numbers add up"):
        rawjson.canonical(b"[%b]" % b",".join([b"1e999"] * 100_000))

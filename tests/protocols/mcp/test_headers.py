import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.protocols.mcp import headers


@given(st.text() | st.just("=?base64?aGk=?="))
def test_any_text_survives_a_header(text):
    value = headers.encode_value(text)
    assert (value.isascii(), value.isprintable(), value.strip()) == (True, True, value)
    assert headers.decode_value(value) == text


@pytest.mark.parametrize("value", ["=?base64?!!?=", "=?base64?/w==?=", "=?base64?é?="])
def test_a_malformed_value_stands_for_nothing(value):
    assert headers.decode_value(value) is None


def marked(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


def mirrors(**properties):
    return headers.mirrors_of(json.dumps({"inputSchema": {"properties": properties}}).encode())


def test_marked_arguments_are_mirrored_where_present():
    found = mirrors(
        outer={"properties": {"n": marked("N", "integer")}, "default": marked("Data")},
        flag=marked("Flag", "boolean"),
        empty=marked("Empty"),
    )
    arguments = b'{"outer":{"n":18446744073709551617},"flag":false,"empty":null}'
    assert headers.mirrored_values(found, arguments) == {
        "Mcp-Param-N": "18446744073709551617",
        "Mcp-Param-Flag": "false",
    }


@pytest.mark.parametrize(
    "properties",
    [
        {"a": marked("two words")},
        {"a": marked("A", "number")},
        {"a": marked("Same"), "b": marked("same")},
        {"a": {"items": marked("A")}},
        {"a": {"anyOf": [{"properties": {"b": marked("B")}}]}},
    ],
)
def test_an_annotation_that_breaks_the_rules_is_an_error(properties):
    with pytest.raises(ValueError, match="x-mcp-header"):
        mirrors(**properties)

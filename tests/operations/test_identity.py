import json
import math
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil import rawjson
from counterfoil.operations.identity import identify, scope_of
from counterfoil.operations.ids import first_id_at, operation_id_at
from counterfoil.operations.policy import Policy, ServerPolicy
from counterfoil.operations.policy_reader import PolicyError, read_policy, read_seconds

TEXT = st.text(st.characters(exclude_categories=()))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def fingerprint(arguments, **policy):
    return identify("scope", "tool", arguments.encode(), None, Policy(**policy)).fingerprint


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('{"a":1,"b":[2]}', '{ "b": [2.0],\r\n "a": 1e0 }'),
        ('{"a":"\\u00e9"}', '{"a":"é"}'),
        ('{"a":0.10,"b":"\\ud800"}', '{"b":"\\uD800","a":1e-1}'),
        ("{}", ""),
    ],
)
def test_equal_json_is_the_same_call(one, other):
    assert fingerprint(one) == fingerprint(other)


def test_neighbours_are_never_the_same_call():
    values = [2**53, 2**53 + 1, 2**64, 2**64 + 1, "0.1", "0.10000000000000000001", '"1"', 1, "true"]
    values += ["1e999999999", "2e999999999", "NaN", "null", '"\\ud800"', '"\\ud801"']
    assert len({fingerprint(f'{{"n":{value}}}') for value in values}) == len(values)


def test_the_key_is_no_part_of_the_fingerprint():
    calls = ['{"a":1}', '{"a":1,"key":"k"}', '{"key":null,"a":1}']
    assert len({fingerprint(call, key_argument="key") for call in calls}) == 1


def test_calls_without_any_identity_field_are_compared_whole():
    assert fingerprint('{"a":1}', identity=("to",)) != fingerprint('{"a":2}', identity=("to",))


def test_stored_digests_never_change():
    scope = scope_of("local", "desk", "")
    identity = identify(scope, "create", b'{"title":"x","n":1.50}', "order-17", Policy())
    assert (scope, identity.fingerprint, identity.key_digest) == (
        "afffe43da0e710a31ba2b74c0a021a39",
        "bbe0072ece0588f9c8e7f70da89cc36a",
        "943f39ae9f4f795761e2a9672f277c7b",
    )


@given(st.dictionaries(TEXT, JSON, max_size=3), st.sampled_from([None, 1]))
def test_json_survives_being_split_and_joined(value, indent):
    data = json.dumps(value, indent=indent).encode()
    assert json.loads(rawjson.dumps(rawjson.members(data))) == json.loads(data)
    assert rawjson.loads(data) == json.loads(data)
    assert rawjson.canonical(rawjson.canonical(data)) == rawjson.canonical(data)


@pytest.mark.parametrize(
    "data", [b"[1]", b'{"a"}', b'{"a":NaN,}', b"{1:NaN}", b'{"a":' + b"[" * 9999]
)
def test_what_is_no_object_raises_value_error(data):
    with pytest.raises(ValueError, match=r"JSON|Expecting|expected"):
        rawjson.members(data)


def test_ids_are_uuids_in_order_of_time():
    ids = [operation_id_at(1.8e9 + n / 1e5) for n in range(200)]
    assert ids == sorted(ids)
    assert {uuid.UUID(each).version for each in ids} == {7}
    assert ids[0] < first_id_at(1.8e9 + 1)


def test_every_matching_entry_applies_and_the_specific_one_wins():
    tools = {
        "create_ticket": read_policy({"on_repeat": "hold", "redact": ["b"], "hide": False}),
        "*": read_policy({"on_repeat": "run", "redact": ["a"]}),
        "*_ticket": read_policy({"approve": True}),
    }
    policy = ServerPolicy(tools=tools).for_tool("create_ticket")
    assert (policy.on_repeat, policy.approve, policy.redact) == ("hold", True, ("a", "b"))
    assert ServerPolicy(tools=tools, deny=("create_*",)).for_tool("create_ticket").hide


@pytest.mark.parametrize(
    ("text", "seconds"), [("1h 30m", 5400), ("500ms", 0.5), (3, 3), ("Forever", math.inf)]
)
def test_times(text, seconds):
    assert read_seconds(text) == seconds


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"efect": "read"}, "efect: unknown key; did you mean 'effect'"),
        ({"on_stop": "detatch"}, "did you mean 'detach'"),
        ({"hold": "soon"}, "hold: expected a time"),
        ({"lookup": {"tool": "find"}}, "lookup: add found"),
        ({"lookup": {"tool": "find", "found": "a..b"}}, "lookup.found: expected JMESPath"),
    ],
)
def test_a_policy_error_names_the_place_and_the_fix(entry, message):
    with pytest.raises(PolicyError, match=message):
        read_policy(entry)

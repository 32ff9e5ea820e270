import json

import pytest

from counterfoil.protocols.mcp import names
from counterfoil.protocols.mcp.translation import capabilities_for, error_for, result_for, tool_for

LEGACY, MODERN = "2025-11-25", "2026-07-28"


@pytest.mark.parametrize(
    ("version", "result"), [(LEGACY, b'{ "a": 1.10 }'), (MODERN, b'{"resultType": "task"}')]
)
def test_a_result_of_the_callers_era_is_the_same_bytes(version, result):
    assert result_for(version, "tools/call", result) is result


def test_a_legacy_list_gains_what_a_modern_caller_needs():
    shaped = result_for(MODERN, "prompts/list", b'{"_meta":{"own":1}}', b'{"name":"us"}')
    assert json.loads(shaped) == {
        "resultType": "complete",
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": {"own": 1, names.SERVER_INFO: {"name": "us"}},
    }


def test_a_modern_result_is_made_fit_for_a_legacy_caller():
    result = b'{"resultType":"complete","structuredContent":[1.10],"novel":1}'
    expected = b'{"structuredContent":{"result":[1.10]},"novel":1}'
    assert result_for(LEGACY, "tools/call", result) == expected


def test_a_legacy_caller_gets_no_schema_that_the_wrapped_content_would_break():
    tool = b'{"name":"t","outputSchema":{"type":"array"}}'
    assert (tool_for(LEGACY, tool), tool_for(MODERN, tool)) == (b'{"name":"t"}', tool)


def test_banned_codes_do_not_reach_a_modern_caller():
    error = b'{"code":-32002,"message":"m","data":{"uri":"u"}}'
    assert error_for(MODERN, error) == error.replace(b"32002", b"32602")
    assert error_for(LEGACY, error) is error


def test_tasks_are_offered_only_within_an_era():
    offered = {"tools": {}, "tasks": {}, "extensions": {names.TASKS_EXTENSION: {}, "other": {}}}
    assert capabilities_for(LEGACY, LEGACY, offered) == offered
    assert capabilities_for(LEGACY, MODERN, offered) == {"tools": {}, "extensions": {"other": {}}}

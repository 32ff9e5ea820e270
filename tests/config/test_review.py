"""What `check` makes of a tool's own description."""

import json

import pytest

from counterfoil.app.assembly import build_server
from counterfoil.config.loading import load
from counterfoil.config.review import review
from counterfoil.sources.interface import ListedTool


def findings_for(policy, **definition):
    config = load(
        [{"mcpServers": {"a": {"command": "x"}}, "counterfoil": {"servers": {"a": policy}}}]
    )
    tools = {"pay": ListedTool("pay", json.dumps(definition).encode())}
    return list(review(build_server(config.servers["a"], config), tools))


@pytest.mark.parametrize("name", ["idempotencyKey", "idempotency-key", "ClientToken", "request_id"])
def test_a_key_like_argument_gets_a_policy_that_can_be_pasted(name):
    schema = {"properties": {"amount": {}, name: {}}}
    (suggestion,) = findings_for({}, inputSchema=schema)
    assert suggestion.policy == {"tools": {"pay": {"effect": "keyed", "key_argument": name}}}
    assert findings_for(suggestion.policy, inputSchema=schema) == []


@pytest.mark.parametrize("schema", [{"properties": {"key": {}, "api_key": {}, "id": {}}}, None, 1])
def test_other_arguments_get_none(schema):
    assert findings_for({}, inputSchema=schema) == []


def test_policies_that_would_repeat_a_write_are_pointed_out():
    read = {"tools": {"pay": {"effect": "read"}}}
    assert "it writes" in findings_for(read, annotations={"readOnlyHint": False})[0].message
    circular = {"tools": {"pay": {"key_argument": "k", "lookup": {"tool": "pay", "found": "a"}}}}
    assert "its own lookup" in findings_for(circular)[0].message

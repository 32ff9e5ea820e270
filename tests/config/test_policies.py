"""The `counterfoil` key: a mistake in it refuses the config, and layers only ever narrow."""

import re
from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load

SERVERS = {"mcpServers": {"desk": {"command": "x"}, "web": {"url": "https://x.invalid"}}}


def for_desk(**policy):
    return {"counterfoil": {"servers": {"desk": policy}}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"counterfoil": {"servers": {"dsk": {}}}}, "no server has this name; did you mean 'desk'"),
        ({"conterfoil": {}}, "did you mean 'counterfoil'"),
        ({"counterfoil": {"retension": "1d"}}, "did you mean 'retention'"),
        ({"counterfoil": {"version": 2}}, "Upgrade counterfoil"),
        ({"counterfoil": {"status_tool": "a b"}}, "expected a tool name"),
        ({"counterfoil": {"limits": {"max_in_flight": 0}}}, "max_in_flight: expected a whole"),
        ({"counterfoil": {"http": {"tokens": {"a": "t", "b": "t"}}}}, "the same token"),
        ({"counterfoil": {"http": {"tokens": {"a": " "}}}}, "must not be empty"),
        ({"counterfoil": {"http": {"jwt": {"issuer": "i"}}}}, "add audience and jwks_url"),
        (for_desk(sampling="alow"), "did you mean 'allow'"),
        (for_desk(tools={"t": {"efect": "read"}}), "tools.t.efect: unknown key; did you mean"),
        (for_desk(tools={"t": {"effect": "keyed"}}), "tools.t.effect: a keyed tool needs"),
        (for_desk(tools={"t*": {"effect": "keyed"}}), "a keyed tool needs"),
        (for_desk(oauth={"client": "x"}), "did you mean 'client_id'"),
    ],
)
def test_a_fault_in_the_policy_refuses_the_config(write, content, message):
    with pytest.raises(ConfigError, match=r"f\.json:\d+:\d+: .*" + re.escape(message)):
        load([write("f.json", SERVERS | content)])


def test_a_key_that_appears_twice_would_lose_policy(write):
    content = '{"counterfoil": {"servers": {"desk": {"hide": ["x"]},\n "desk": {}}}}'
    with pytest.raises(ConfigError, match=r"f\.json:2:2: .*appears twice"):
        load([SERVERS, write("f.json", content)])


def test_policy_among_the_servers_is_not_taken_for_a_server():
    with pytest.raises(ConfigError, match="Move it to the top level"):
        load([{"mcpServers": SERVERS["mcpServers"] | for_desk(hide=["x"])}])


def test_policy_may_name_servers_that_a_program_supplies_later():
    assert (
        "later"
        in load([SERVERS, {"counterfoil": {"servers": {"later": {}}}}], more_to_come=True).layers
    )


def test_layers_merge_key_by_key(write):
    first = for_desk(
        tools={"t": {"key_argument": "k", "hold": "1h", "redact": ["a"]}},
        hide=["x"],
        sampling={"mode": "ask", "max_tokens": 10},
    )
    later = """
        [counterfoil.servers.desk]
        hide = ["y"]
        sampling = "allow"
        tools.t = {effect = "keyed", hold = "2h", redact = ["b"]}
    """
    policy = load([SERVERS | first, write("p.toml", later)]).servers["desk"].policy
    tool = policy.for_tool("t")
    assert (tool.effect, tool.key_argument, tool.hold) == ("keyed", "k", 7200)
    assert (tool.redact, policy.deny) == (("a", "b"), ("x", "y"))
    assert (policy.sampling.mode, policy.sampling.max_tokens) == ("allow", 10)


def test_policy_cannot_turn_on_what_the_client_turned_off():
    entries = {"mcpServers": {"desk": {"command": "x", "includeTools": ["get_a", "put_a"]}}}
    layer = for_desk(allow=["get_*"], tools={"*": {"hide": False}})
    policy = load([entries, layer]).servers["desk"].policy
    assert [t for t in ("get_a", "get_b", "put_a") if not policy.for_tool(t).hide] == ["get_a"]


globs = st.lists(st.text("ab*?", min_size=1, max_size=3), max_size=3)


@given(globs, globs, st.text("ab", min_size=1, max_size=4))
def test_two_allow_lists_never_offer_more_than_each(first, second, tool):
    policy = load([SERVERS, for_desk(allow=first), for_desk(allow=second)]).servers["desk"].policy
    if not policy.for_tool(tool).hide:
        assert all(any(fnmatchcase(tool, glob) for glob in each) for each in (first, second))


def test_options(monkeypatch):
    monkeypatch.setenv("T", "token")
    first = {"retention": "30d", "status_tool": False, "http": {"tokens": {"ann": "${T}"}}}
    later = {"http": {"max_sessions": 3}, "limits": {"max_in_flight": 5}}
    options = load([SERVERS, {"counterfoil": first}, {"counterfoil": later}]).options
    assert (options.retention, options.status_tool) == (30 * 86400, None)
    assert (options.http.tokens, options.http.max_sessions) == ({"ann": "token"}, 3)
    assert options.limits.max_in_flight == 5


def test_the_status_tool_can_carry_the_name_of_the_one_server():
    named = {"counterfoil": {"status_tool": "{server}_status"}}
    assert load([SERVERS, named], only="web").options.status_tool == "web_status"


def test_credentials_with_an_unset_variable_break_only_their_server(monkeypatch):
    monkeypatch.setenv("T", "x")
    web = {"headers_command": ["get", "${T}"], "oauth": {"client_id": "${T}"}}
    inputs = [SERVERS, {"counterfoil": {"servers": {"web": web}}}]
    assert load(inputs).servers["web"].credentials.headers_command == ("get", "x")
    monkeypatch.delenv("T")
    config = load(inputs)
    assert (list(config.servers), list(config.broken)) == (["desk"], ["web"])

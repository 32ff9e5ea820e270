"""Whatever is in a file, the readers give a config or a `ConfigError`, and nothing else."""

import json
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from counterfoil.config import jsonc
from counterfoil.config.env_files import parse_env_file
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load
from counterfoil.config.wrap.plans import WrapPlan

SAMPLE = {
    "inputs": [{"id": "i", "default": "d"}],
    "mcp": {"excluded": []},
    "projects": {"/": {"mcpServers": {}, "disabledMcpServers": []}},
    "mcpServers": {
        "a": {
            "type": "stdio",
            "command": "x",
            "args": ["${input:i}"],
            "env": {"K": "v"},
            "env_vars": ["K"],
            "envFile": "",
            "cwd": ".",
            "tools": ["t"],
            "timeout": 1000,
        },
        "b": {
            "url": "https://x.invalid",
            "headers": {"K": "v"},
            "env_http_headers": {"L": "V"},
            "headersHelper": "h",
        },
        "c": {"url": "https://x.invalid", "oauth": {"clientId": "c", "callbackPort": 1}},
        "d": {"command": "counterfoil", "args": ["serve", "--server", "d", "--", "x"]},
        "e": {
            "command": "counterfoil",
            "args": ["serve", "--server", "e", "--remote", "http", "--header", "K"],
            "env": {"COUNTERFOIL_URL": "https://x.invalid", "COUNTERFOIL_HEADER_K": "v"},
        },
    },
    "counterfoil": {
        "retention": "1d",
        "status_tool": "s",
        "http": {"tokens": {"p": "t"}, "jwt": {"issuer": "i", "audience": "a", "jwks_url": "u"}},
        "servers": {
            "a": {
                "allow": ["t"],
                "sampling": {"mode": "ask"},
                "tools": {
                    "t": {
                        "key_argument": "k",
                        "lookup": {"tool": "f", "found": "a"},
                        "effect_when": [{"argument": "a", "matches": "x", "effect": "read"}],
                    }
                },
            },
            "b": {"headers_command": ["c"], "oauth": {"client_id": "c"}},
        },
    },
}
TOML = (
    '[mcp_servers.a]\ncommand = "x"\nargs = [1, "y"]\nenv = {K = "v"}\n[counterfoil]\ndrain = 1\n'
)

awkward = st.sampled_from(["", "${", "${file:}", "${env:}", "~nobody/x", "\ud800", "\0", "--", "["])
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
)
values = st.recursive(
    scalars | st.text(max_size=8) | awkward | st.just(10**400),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3) | awkward, inner)
    ),
    max_leaves=5,
)


def paths_in(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths_in(value[key], (*path, key))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def test_the_sample_is_sound():
    assert list(load([SAMPLE]).servers) == list("abcde")


@settings(max_examples=500)
@given(st.sampled_from(list(paths_in(SAMPLE))), values)
def test_any_value_in_any_place(directory, path, value):
    read_with(directory, path, value)


@pytest.mark.parametrize("value", [10**400, "\ud800"], ids=["no float", "no Unicode"])
def test_a_value_that_cannot_be_converted_in_every_place(directory, value):
    for path in paths_in(SAMPLE):
        read_with(directory, path, value)


def read_with(directory, path, value):
    content = parent = deepcopy(SAMPLE)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    file = directory / "f.json"
    file.write_text(json.dumps(content))
    for given_as in (content, file):
        with suppress(ConfigError):
            config = load([given_as])
            assert not config.servers.keys() & config.broken.keys()
    for change in (lambda plan: plan.wrap(ledger=None, launcher=None), WrapPlan.unwrap):
        with suppress(ConfigError):
            plan = WrapPlan(file, ())
            change(plan)
            assert json.loads(plan.text()).keys() == content.keys()


@settings(max_examples=300)
@given(st.sampled_from([json.dumps(SAMPLE), TOML]), st.data())
def test_any_bytes_in_any_place(directory, sample, data):
    start = data.draw(st.integers(0, len(sample)))
    end = start + data.draw(st.integers(0, 5))
    noise = data.draw(
        st.binary(max_size=3) | st.text('{}[]",:/*\\\n=#', max_size=3).map(str.encode)
    )
    file = directory / "f"
    file.write_bytes(sample[:start].encode() + noise + sample[end:].encode())
    try:
        load([file])
    except ConfigError as error:
        refusal = str(error)
    else:
        return
    assert refusal.startswith(str(file))


@given(values, st.sampled_from(["", " ", "\r\n", "/* , */", '// "\n']))
def test_json_reads_as_the_standard_library_reads_it(value, blank):
    text = blank + json.dumps(value, separators=(f"{blank},{blank}", f"{blank}:{blank}")) + blank
    assert jsonc.parse(text).value == json.loads(json.dumps(value))


@given(st.text("AB=\"'#\\ \r\n\0export", max_size=20))
def test_an_env_file_gives_only_what_a_process_can_be_given(text):
    with suppress(ConfigError):
        for name, value in parse_env_file(text, Path(".env")).items():
            assert name
            assert "=" not in name
            assert "\0" not in name + value

"""A file as people really save it reads like a clean one, and a wrong one says where and why."""

import codecs
import re

import pytest

from counterfoil.config import text
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load

JSON = """\
// my servers
{
  "mcpServers": { /* two of them */
    "café": {"command": "run", "args": ["https://x.invalid//a", "/* kept */", 3.10,],},
  },
}
"""
TOML = """\
# my servers
[mcp_servers."café"]
command = "run"
args = ["https://x.invalid//a", "/* kept */", "3.10",]
"""
SAVED_AS = {
    "utf-8": str.encode,
    "bom": lambda content: codecs.BOM_UTF8 + content.encode(),
    "two boms": lambda content: codecs.BOM_UTF8 * 2 + content.encode(),
    "utf-16-le": lambda content: codecs.BOM_UTF16_LE + content.encode("utf-16-le"),
    "utf-16-be": lambda content: codecs.BOM_UTF16_BE + content.encode("utf-16-be"),
    "utf-16 unmarked": lambda content: content.encode("utf-16-le"),
    "utf-32": lambda content: content.encode("utf-32"),
    "crlf": lambda content: content.replace("\n", "\r\n").encode(),
    "cr": lambda content: content.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize(
    ("name", "content"), [("a.json", JSON), ("a.toml", TOML), ("a", JSON), ("a", TOML)]
)
def test_every_way_of_saving_reads_the_same(write, name, content, saved_as):
    endpoint = load([write(name, SAVED_AS[saved_as](content))]).servers["café"].endpoint
    assert endpoint.args == ("https://x.invalid//a", "/* kept */", "3.10")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\r\n "a": 1\r\n "b": "SECRET"}', "a.json:3:2: expected ',' or '}'"),
        ('{"a": "C:\\SECRET"}', "a.json:1:10: a backslash must be doubled"),
        ("{'a': 'SECRET'}", "a.json:1:2: JSON needs straight double quotes"),
        ('{"a": SECRET}', "a.json:1:7: expected a value"),
        ('{"a": "SECRET\n}', "a.json:1:7: this text has no closing quote"),
        ('{"a": {"b": 1}', "a.json:1:1: this '{' is never closed"),
        ('{"a": 1}}', "a.json:1:9: expected the end of the file"),
        ('"mcpServers": {}', "a.json:1:1: expected a '{' before this name"),
        ("{/* SECRET", "a.json:1:2: this comment is never closed"),
        ("[" * 100_000, "a.json:1:101: values nest deeper than the limit of 100"),
        ('{"a": ' + "1" * 5000 + "}", "this number is too long"),
        (" // nothing\n", "the file is empty"),
        (b'{\n"a": "caf\xe9 SECRET"}', "a.json:2:10: this is not UTF-8 text"),
        ("[]", 'expected an object with "mcpServers"'),
        ('{"mcpservers": {"a": {"command": "x"}}}', "found no servers"),
        ('{"command": "x"}', "this is one entry"),
        ('{"mcpServers": []}', "a.json:1:2: mcpServers: expected an object"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_names_the_place_and_the_fix_and_no_value(write, content, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as caught:
        load([write("a.json", content)])
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("saved_as", sorted(SAVED_AS.keys() - {"two boms"}))
def test_lines_are_streamed_however_they_were_saved(write, saved_as):
    lines = ["café\u2028\n", "two\n"]
    assert list(text.read_lines(write("a", SAVED_AS[saved_as]("".join(lines))))) == lines


def test_lines_that_are_not_text_are_refused(write):
    with pytest.raises(ConfigError, match="not UTF-8 text"):
        list(text.read_lines(write("a", b"caf\xe9\n")))


def test_a_toml_error_has_its_line_and_column(write):
    with pytest.raises(ConfigError, match=r"a\.toml:2:\d+: not valid TOML.*single quotes"):
        load([write("a.toml", '[mcp_servers.a]\r\ncommand = "C:\\Users"\r\n')])


def test_what_is_no_file_is_refused(write, tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="no such file"):
        load(["missing.json"])
    with pytest.raises(ConfigError, match="directory"):
        load([tmp_path])
    monkeypatch.setattr(text, "MAX_FILE_BYTES", 10)
    with pytest.raises(ConfigError, match="over the limit"):
        load([write("a.json", JSON)])


@pytest.mark.parametrize("saved_as", SAVED_AS)
def test_an_env_file_is_read_under_the_entrys_own_env(write, saved_as):
    content = '# keys\nexport A=one # why\nB="two words"\n\nC=pa$$${word}\nD=file\nE=C:\\new\n'
    env_file = write("p/.env", SAVED_AS[saved_as](content))
    entry = {"command": "x", "envFile": "${workspaceFolder}/.env", "env": {"D": "entry"}}
    config = load([write("p/.vscode/mcp.json", {"servers": {"a": entry}})])
    expected = {"A": "one", "B": "two words", "C": "pa$$${word}", "D": "entry", "E": "C:\\new"}
    assert config.servers["a"].endpoint.env == expected
    assert env_file in config.files


def test_a_bad_env_file_breaks_its_entry_and_is_watched(write):
    write("bad.env", 'A=1\n\nB="SECRET\n')
    entries = {name: {"command": "x", "envFile": f"{name}.env"} for name in ("bad", "missing")}
    config = load([write("mcp.json", {"mcpServers": entries})])
    assert "bad.env:3: expected NAME=value" in config.broken["bad"]
    assert "SECRET" not in config.broken["bad"]
    assert "missing.env: no such file" in config.broken["missing"]
    assert [file.name for file in config.files] == ["mcp.json", "bad.env", "missing.env"]

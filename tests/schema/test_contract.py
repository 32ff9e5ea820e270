"""The contract check passes on the pinned SDK, and fails on each way in which that can drift."""

import json
import re

import pytest

from schema import contract
from schema.generate import PUBLISHED
from schema.upstream import installed_sources, parse

SOURCES = installed_sources()
LOCKED = json.loads(contract.LOCK.read_bytes())["definitions"]
DEFINITION = re.search(
    r"class ExternalToolCompletedData:.*?(?=\n\n\n)", "\n\n\n".join(SOURCES), re.DOTALL
).group()
DECLARED = "    request_id: str\n"
DECODED = '        request_id = from_str(obj.get("requestId"))\n'


@pytest.fixture(scope="module", autouse=True)
def _free_the_syntax_trees():
    yield
    parse.cache_clear()


@pytest.fixture
def schema():
    return json.loads(PUBLISHED.read_bytes())


def problems(schema, sources=SOURCES):
    return "\n".join(contract.check(schema, sources, LOCKED)[0])


def replaced(old, new):
    assert any(old in text for text in SOURCES)
    return [text.replace(old, new) for text in SOURCES]


def moved_to_a_new_file(definition):
    return ["# AUTO-GENERATED\n" + definition, *replaced(DEFINITION, "")]


def test_the_published_schema_fits_the_pinned_sdk(capsys):
    assert contract.main([]) == 0, capsys.readouterr().out


def test_it_goes_by_content_and_ignores_prose(schema):
    reworded = re.sub(r'\n    ".*"\n', '\n    "Other words."\n', DEFINITION, count=1)
    assert reworded != DEFINITION
    assert problems(schema, moved_to_a_new_file(reworded)) == ""


@pytest.mark.parametrize(
    ("definition", "complaint"),
    [
        ("class Other: pass", "does not define ExternalToolCompletedData"),
        (DEFINITION.partition("    @staticmethod")[0], "has no decoder"),
        (DEFINITION.replace(DECODED, ""), "declares request_id but does not decode it"),
        (DEFINITION.replace(DECLARED, ""), "decodes request_id but does not declare it"),
        (DEFINITION.partition('"requestId"')[0], "cut off"),
        (DEFINITION.replace(DECLARED, "    request_id: int\n"), "string is sent where integer"),
        (DEFINITION.replace("requestId", "callId"), "callId: upstream requires it"),
        (
            DEFINITION.replace(DECLARED, "    request_id: str | None = None\n"),
            "ExternalToolCompletedData is not the one that was accepted",
        ),
    ],
    ids=["missing", "no decoder", "undecoded", "undeclared", "cut", "type", "name", "harmless"],
)
def test_a_missing_partial_or_changed_definition_fails(schema, definition, complaint):
    assert complaint in problems(schema, moved_to_a_new_file(definition))


def test_a_lost_enumeration_value_fails(schema):
    sources = replaced('"ttl-expired"', '"expired"')
    assert "reason: ttl-expired is sent but not read" in problems(schema, sources)


def test_a_missing_hand_written_method_fails(schema):
    sources = replaced('"session.getLastId"', '"session.latest"')
    assert "session.getLastId: upstream has no such method" in problems(schema, sources)


def test_an_sdk_without_generated_types_fails(schema):
    found = problems(schema, [text for text in SOURCES if "AUTO-GENERATED" not in text])
    assert "session.suspend: upstream has no such method" in found
    assert "does not define SessionEventType" in found


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda s: s["$defs"].pop("SendResult"), "the schema lacks 'SendResult'"),
        (lambda s: s["x-events"].clear(), "the schema has no x-events"),
        (lambda s: s["x-methods"].pop("session.destroy"), "no longer true: session.destroy"),
        (lambda s: s["x-methods"]["ping"].update({"x-counterfoil": True}), "marked as ours"),
        (lambda s: s["$defs"]["ConnectResult"]["required"].clear(), "we may leave it out"),
        (lambda s: s["$defs"]["PingParams"]["required"].append("message"), "we require it"),
        (
            lambda s: s["$defs"]["Abort"]["properties"]["reason"]["enum"].append("timeout"),
            "abort.reason: timeout is sent but not read",
        ),
    ],
    ids=["definition", "section", "exception", "not ours", "optional", "required", "enumeration"],
)
def test_a_fault_on_our_side_fails(schema, change, complaint):
    change(schema)
    assert complaint in problems(schema)

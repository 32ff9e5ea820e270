"""Recipe files: the shipped ones, the manual's, how they are matched, and their mistakes."""

import re
import subprocess
import sys
import tomllib

import pytest

from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load
from counterfoil.recipes import shelf
from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.errors import RecipeError
from counterfoil.recipes.expressions import NAMES, Expression, Scope
from counterfoil.recipes.functions import RecipeFunctions
from counterfoil.recipes.recipe import Recipe
from counterfoil.recipes.rules import Look, Rule
from tests.support.programs import ROOT
from tests.support.tracker_rig import RECIPE

MANUAL = (ROOT / "docs/recipes.md").read_text("utf-8")
TEXT = RECIPE.read_text("utf-8")


@pytest.mark.parametrize("name", shelf.names())
def test_a_shipped_recipe_has_no_mistake_and_is_matched_by_each_of_its_signs(name):
    match = tomllib.loads(shelf.shipped(name).check().text)["match"]
    assert match == shelf.signs()[name]
    matched = [
        shelf.matching(["npx", "-y", f"{each}@latest"]) for each in match.get("packages", ())
    ]
    matched += [shelf.matching(url=f"https://{each}") for each in match.get("urls", ())]
    matched += [shelf.matching(server_name=each) for each in match.get("names", ())]
    assert set(matched) == {name}


def test_what_only_looks_like_a_sign_matches_nothing(monkeypatch):
    signs = {
        "a": {"packages": ["a-mcp"], "urls": ["mcp.a.example/mcp"], "names": ["A"]},
        "b": {"packages": ["b"]},
    }
    monkeypatch.setattr(shelf, "signs", lambda: signs)
    assert shelf.matching(["npx", "mcp-remote", "https://mcp.a.example/mcp/v1"]) == "a"
    assert shelf.matching(["uvx", "b"], server_name="A") == "b"
    assert shelf.matching(["serve", "/src/a-mcp", "a-mcp-extra"], server_name="a") is None
    for url in ("mcp.a.example.org/mcp", "b.example/mcp.a.example/mcp", "mcp.a.example/other"):
        assert shelf.matching(url=f"https://{url}") is None


def test_the_manuals_recipe_loads_and_the_manual_has_every_word():
    assert Recipe("a", re.search("```toml\n(.*?)```", MANUAL, re.DOTALL)[1], "a").check().tools
    functions = [name[6:] for name in vars(RecipeFunctions) if name.startswith("_func_")]
    words = {*NAMES, *Look.__struct_fields__, *Rule.__struct_fields__, *functions}
    assert [
        word for word in words - {"way", "value_of"} if not re.search(rf"`{word}\b", MANUAL)
    ] == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "lookup.records",
            "lookup.recods",
            "shared.new_issue.lookup.recods: unknown key; did you mean 'records'",
        ),
        (
            "arguments.titles",
            "argumnts.titles",
            "tools.add_tasks.lookup.each: argumnts is not known here: did you mean 'arguments'",
        ),
        (
            "agrees(",
            "agree(",
            "tools.create_issue.lookup.match: there is no function agree(); did you mean 'agrees'",
        ),
        ("plain(arguments.body)", "plain()", "plain() takes 1 arguments, not 0"),
        (
            "record.title == item",
            "record.title = item",
            "tools.add_tasks.lookup.match: not JMESPath",
        ),
        ("record.title == item", "records[?a == arguments.a]", "write $arguments"),
        ("record.title == item", "$same", "tools.add_tasks.lookup.match: $same is not in [define]"),
        (
            "starts_with(text, 'Refused')",
            "matches(text, '(')",
            "reply.failed: matches() needs a regular expression",
        ),
        (
            '"list_issues", "get_note"',
            '"list_issues"',
            "tools.set_note.lookup.tool: a recipe calls only tools that read",
        ),
        ('"get_note"]', '"get_note", "publish"]', "tools.publish: it is listed as not writing"),
        ('"backend"', '"stand-in"', 'lookup.complete: only a recipe with tested = "backend"'),
        (
            'like = "new_issue"',
            'like = "new_isue"',
            "tools.create_issue.like: there is no [shared.new_isue]",
        ),
        ("[shared.new_issue]", '[shared.new_issue]\nlike = "new_issue"', "is like itself"),
        (
            "[reply]",
            '[define]\na = "$a"\n[reply]\nfailed = "$a"\n[shared.unused.reply]',
            "define.a: $a is defined by itself",
        ),
        ('lookup.state = "data"', "", "tools.set_note.lookup: add state"),
        ("[ref {key}]", "[ref]", "tools.create_issue.stamp.text: put {key} in it"),
        (
            "[tools.publish]",
            '[tools.publish]\neffect = "idempotent"',
            "tools.publish.effect: unknown key",
        ),
        ("[tools.publish]", "[[tools.publish.cases]]", "tools.publish.cases[1]: add when"),
        ("[tools.publish]", "[tools.publish", "this is not TOML"),
    ],
)
def test_a_mistake_names_its_file_key_and_fix(old, new, message):
    with pytest.raises(RecipeError) as raised:
        Recipe("mine", TEXT.replace(old, new, 1), "mine.toml").check()
    assert str(raised.value).startswith("mine.toml: ")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("of_write", "of_read", "problem"),
    [([], [], ""), (["zone"], ["zone"], ""), (["zone"], [], "'get' has no argument 'zone'")],
)
def test_an_optional_argument_may_be_lacking_only_in_both_tools(of_write, of_read, problem):
    text = """
        reads = ["get"]
        optional = ["zone"]
        [tools.set]
        lookup = { tool = "get", arguments.zone = "arguments.zone", state = "data", holds = "data" }
    """
    tools = {"set": of_write, "get": of_read}
    schemas = {tool: {"properties": dict.fromkeys(names)} for tool, names in tools.items()}
    assert Recipe("a", text, "a").fit("set", schemas).problem == problem


def test_cases_inherit_from_their_tool_and_the_first_that_holds_applies():
    cases = """
        [[tools.create_issue.cases]]
        when = "arguments.body == 'dry'"
        lookup = false
        reply.failed = true
    """
    recipe = Recipe("a", TEXT + cases, "a")
    fit = recipe.fit("create_issue", {"create_issue": {"properties": {"title": {}, "body": {}}}})
    dry, other = fit.rule_for({"body": "dry"}), recipe.rules("create_issue")[-1]
    assert [rule.read_reply({}, ServerReply({})) for rule in (dry, other)] == ["failed", None]
    assert [rule.lookup is None for rule in recipe.rules("create_issue")] == [True, False]
    assert fit.problem == "the server has no tool 'list_issues' to look with"


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (r"extract('#1 a; #2 b', '#(?P<id>\d) (?P<t>\w)')[1]", {"id": "2", "t": "b"}),
        ("python('[(1, {2: None}), b\"a\"]')", [[1, {"2": None}], "a"]),
        ("[python('__import__(1)'), json('{'), seconds('soon')]", [None] * 3),
        ("[seconds('1970-01-01 00:01:00 UTC'), seconds('1970-01-01 00:01:00 XYZ')]", [60, None]),
        ('yaml(`"a: on\\n---\\n- 2026-01-31"`)', [{"a": "on"}, ["2026-01-31"]]),
        ("[yaml('[&a b, *a]'), yaml('{'), yaml('!!python/name:id')]", [None] * 3),
        (
            "[within(`[{}]`, `[{}]`), within(`[{}]`, `[{}, {}]`), within(`{}`, '')]",
            [True, False, False],
        ),
        ("iso(seconds('2026-03-01T11:00:00.9+01:00'))", "2026-03-01T10:00:00Z"),
        (
            "[cut('aé', `2`), unescape('it&#39;s'), lower('A'), replace('ab', 'b', 'c')]",
            ["a", "it's", "a", "ac"],
        ),
        ("[split('a,b', ','), lines(' a\n\nb')]", [["a", "b"]] * 2),
        (
            "[if(`0`, 'a', 'b'), if('', 'a', 'b'), items({a: `1`})]",
            ["a", "b", [{"key": "a", "value": 1}]],
        ),
        ("[subset(['a'], ['b', 'a']), subset(['c'], ['a'])]", [True, False]),
        (
            "[agrees({a: ' x'}, {a: 'x', b: `null`, c: ''}), agrees({a: 'y'}, {a: 'x'})]",
            [True, False],
        ),
        ("['a', 'b'][?@ == $arguments.name || @ == '$arguments']", ["b"]),
    ],
)
def test_functions(source, value):
    assert Scope({}, arguments={"name": "b"}).value(Expression(source, "key")) == value


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_users_file_is_read_as_it_was_saved_and_checked_with_the_config(tmp_path, encoding):
    def loaded(recipe):
        policy = {"servers": {"a": {"recipe": recipe}}}
        config = {"mcpServers": {"a": {"command": "x"}}, "counterfoil": policy}
        return load([config], directory=tmp_path).servers["a"].policy.recipe

    (tmp_path / "a.toml").write_text(TEXT, encoding, newline="\r\n")
    (tmp_path / "b.toml").write_text("read = []", encoding)
    assert tomllib.loads(loaded("a.toml").text) == tomllib.loads(TEXT)
    for recipe, message in {
        "b.toml": "b.toml: read: unknown key",
        "c.toml": "no such file",
        "gti": "'git'",
    }.items():
        with pytest.raises(ConfigError, match=message):
            loaded(recipe)


def test_a_gateway_starts_without_the_means_to_read_a_recipe():
    program = "import sys, counterfoil.cli.serve, counterfoil.gateway.service; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "counterfoil.engine.guides" in imported
    assert not imported & {"jmespath", "regex", "counterfoil.recipes.shelf"}

"""A slip in `access` stops the config from loading, and the policy binds a program too."""

import getpass

import pytest

import counterfoil
from counterfoil.config.errors import ConfigError
from counterfoil.config.loading import load
from counterfoil.config.review import review_access
from counterfoil.operations.access import may_be_same_person
from counterfoil.sources.interface import ListedTool

TOKENS = {"tokens": {"ann": "a", "bob": "b"}}
JWT = {"jwt": {"issuer": "i", "audience": "a", "jwks_url": "u"}}


def config(access, http=TOKENS):
    policy = {"access": access, "http": http}
    return {"mcpServers": {"desk": {"command": "desk"}}, "counterfoil": policy}


def for_ann(**grant):
    return config({"principals": {"ann": grant}})


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (config(None), "access: expected an object"),
        (config({"ann": {}}), "access.ann: unknown key; use one of: principals, groups"),
        (config({"principals": {"ann": None}}), "principals.ann: expected an object"),
        (for_ann(aprove={}), "ann.aprove: unknown key; did you mean 'approve'"),
        (for_ann(allow=["desk"]), "ann.allow: expected tools by server, such as"),
        (for_ann(allow={"desk": "*"}), "ann.allow.desk: expected a list"),
        (for_ann(approve={"dsk": ["*"]}), "approve.dsk: no server has this name; did you mean"),
        (for_ann(approve={"desk": ["desk__pay"]}), "approve.desk: name a tool as .*: 'pay'"),
        (for_ann(self_approval="false"), "ann.self_approval: expected true or false"),
        (config({"principals": {"anne": {"self_approval": False}}}), "anne: .*did you mean 'ann'"),
        (config({"principals": {"cy": {"approve": {"*": ["*"]}}}}, JWT), "written 'jwt:cy'"),
        (config({"groups": {"support": {}}}, JWT), "access.groups: .*http.jwt.groups_claim"),
    ],
)
def test_a_mistake_is_named_with_its_fix(given, words):
    with pytest.raises(ConfigError, match=words):
        load([given])


def test_a_later_file_cannot_drop_a_restriction():
    with pytest.raises(ConfigError, match="access: an earlier file has one too"):
        load([for_ann(self_approval=False), for_ann()])


def test_a_grant_that_is_left_behind_does_not_keep_its_token_from_being_removed():
    (note,) = load([config({"principals": {"cy": {"allow": {"desk": ["*"]}}}})]).notes
    assert "principals.cy: no token has this principal" in note


def test_check_names_a_tool_that_the_server_lacks():
    access = load([for_ann(allow={"desk": ["*"]}, approve={"desk": ["refnd"]})]).options.access
    (finding,) = review_access(access, "desk", {"refund": ListedTool("refund", b"{}")})
    assert (finding.level, "did you mean 'refund'" in finding.message) == ("error", True)


def test_people_with_like_names_are_told_apart():
    pairs = [("anna", "ann"), ("ann@a.test", "jwt:ann@b.test"), ("bob", "jwt:ann@bob")]
    assert not any(may_be_same_person(*pair) for pair in pairs)


async def test_a_program_and_its_hook_are_bound_too(tmp_path):
    paid = []

    @counterfoil.tool
    def pay() -> None:
        paid.append(1)

    grant = {"allow": {"*": ["pay"]}, "approve": {"*": ["pay"]}, "self_approval": False}
    async with counterfoil.open(
        {"counterfoil": {"access": {"principals": {"local": grant}}}},
        functions=[pay],
        ledger=tmp_path / "ledger.db",
        hooks=counterfoil.Hooks(approve=lambda _: True),
    ) as tools:
        with pytest.raises(counterfoil.NotExecutedError, match="access policy"):
            await tools.for_user("eve").call("pay")
        with pytest.raises(counterfoil.NotExecutedError, match=getpass.getuser()) as waiting:
            await tools.call("pay")
        with pytest.raises(counterfoil.OperationError, match="someone else"):
            await tools.operations.release(waiting.value.operation)
        assert paid == []
        await tools.operations.release(waiting.value.operation, by="a colleague")
        await tools.call("pay")
    assert paid == [1]

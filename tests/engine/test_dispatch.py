"""Intent before sending, reply before answering, and who may send again."""

import json

import pytest

from counterfoil.engine import Settings
from counterfoil.ledger.interface import Query
from counterfoil.presentation.results import mcp_reply
from counterfoil.sources.interface import Reply, SourceError
from tests.support.engine_rig import FENCED, LOOKED_UP, Arrival, HandDesk, result, until


async def test_a_write_is_sent_only_once_its_intent_is_in_the_ledger(rig):
    node, reader = await rig.node(), await rig.node()
    node.ledger.open.clear()
    call = node.call(request_id=7)
    await node.ledger.reached.wait()
    assert rig.desk.received == []
    node.ledger.open.set()
    arrival = await rig.arrival()
    assert await reader.facts() == ["requested", "dispatched"]

    node.ledger.open.clear()
    node.ledger.reached.clear()
    arrival.finish()
    await node.ledger.reached.wait()
    assert not call.answered.done()
    node.ledger.open.set()
    answer = await call
    assert json.loads(mcp_reply(answer)[1]) == {
        "content": [{"type": "text", "text": "ticket 1"}],
        "_meta": {
            "counterfoil/operation": {
                "id": answer.operation.id,
                "outcome": "executed",
                "replayed": False,
            }
        },
    }
    evidence = await node.evidence()
    assert [(entry.kind, entry.request_id) for entry in evidence] == [
        ("requested", 7),
        ("dispatched", arrival.request_id),
        ("replied", None),
        ("told", 7),
    ]


async def test_reads_and_stop_do_not_wait_for_the_disk(rig):
    reads, writes = await rig.node(effect="read"), await rig.node()
    reads.ledger.open.clear()
    assert (await rig.finished(reads.call())).verdict == "reply"
    reads.ledger.open.set()
    history = await reads.engine.history((await reads.operations())[0].id)
    assert (history.operation.outcome, history.payloads) == ("executed", {})

    call = writes.call()
    arrival = await rig.arrival()
    writes.ledger.open.clear()
    call.stop()
    await arrival.cancelled.wait()


async def test_a_ledger_that_cannot_commit_refuses_the_call(rig):
    node = await rig.node()
    node.ledger.failing = True
    answer = await node.call()
    assert rig.desk.received == []
    assert answer.text.startswith("Not executed: nothing was sent. The disk is full.")
    assert "earlier call, that one may still have taken effect" in answer.text
    node.ledger.failing = False
    assert (await rig.finished(node.call())).verdict == "reply"
    assert len(await node.operations()) == 1


async def test_an_intent_that_landed_unacknowledged_ends_not_executed(rig):
    node = await rig.node()
    node.ledger.acknowledgements_to_lose = 1
    assert (await node.call()).verdict == "refused"
    await node.outcome_is("not_executed")
    assert rig.desk.received == []
    assert await node.facts() == ["requested", "dispatched", "unsent", "unsent"]


@pytest.mark.parametrize("landed", [False, True])
async def test_a_reply_that_cannot_be_recorded_is_handed_over_and_stored_later(rig, landed):
    node = await rig.node()
    call = node.call()
    arrival = await rig.arrival()
    node.ledger.failing, node.ledger.acknowledgements_to_lose = not landed, int(landed)
    arrival.finish()
    body = json.loads(mcp_reply(await call)[1])
    assert body["content"][0]["text"] == "ticket 1"
    assert "unrecorded" in body["content"][1]["text"]
    node.ledger.failing = False
    assert await node.facts() == ["requested", "dispatched", "replied", "told"]


async def test_a_server_that_is_down_leaves_not_executed(rig):
    node = await rig.node()
    rig.desk.down = True
    answer = await node.call()
    assert answer.operation.outcome == "not_executed"
    assert "the desk is down" in answer.text
    rig.desk.down, rig.desk.restarted = False, True
    assert "was restarted" in (await rig.finished(node.call())).text


async def test_a_refusal_is_followed_by_one_more_attempt_and_no_third(rig):
    node = await rig.node()
    call = node.call()
    for _ in range(2):
        (await rig.arrival()).listener.refused(SourceError("401"), retry=True)
    assert (await call).operation.outcome == "not_executed"
    assert len(rig.desk.received) == 2


async def test_a_lost_write_is_never_resent(rig):
    answer = await rig.lost_after_commit((await rig.node()).call())
    assert (len(rig.desk.tickets), len(rig.desk.received)) == (1, 1)
    assert answer.text.startswith("Unconfirmed:")
    assert json.loads(mcp_reply(answer)[1])["isError"] is True


@pytest.mark.parametrize("effect", ["read", "idempotent", "keyed"])
async def test_an_authorised_resend_is_bounded(rig, effect):
    call = (await rig.node(effect=effect, key_argument="key")).call()
    for _ in range(3):
        (await rig.arrival()).lose()
    assert (await call).verdict == "unconfirmed"
    assert len(rig.desk.received) == 3
    assert len({arrival.request.arguments for arrival in rig.desk.received}) == 1


async def test_a_keyed_call_is_not_resent_after_its_key_has_expired(rig):
    call = (await rig.node(effect="keyed", key_argument="key", key_lifetime="1h")).call()
    arrival = await rig.arrival()
    assert len(arrival.arguments["key"]) == 36
    rig.skipped_s = 3601
    arrival.lose()
    assert (await call).verdict == "unconfirmed"
    assert len(rig.desk.received) == 1


async def test_a_keyed_call_is_looked_up_before_it_is_resent(rig):
    answer = await rig.lost_after_commit((await rig.node(effect="keyed", **FENCED)).call())
    assert len(rig.desk.received) == 1
    assert answer.text.startswith("Executed:")
    assert "it is there" in answer.text
    assert json.loads(mcp_reply(answer)[1])["isError"] is False


async def test_an_error_after_a_lost_attempt_settles_nothing(rig):
    call = (await rig.node(effect="keyed", key_argument="key")).call()
    (await rig.arrival()).lose()
    (await rig.arrival()).listener.replied(result("duplicate key", isError=True))
    answer = await call
    assert answer.operation.outcome == "unconfirmed"
    assert "duplicate key" in answer.text


@pytest.mark.parametrize(
    ("trusted", "before", "after", "sends"),
    [
        (True, True, True, 2),
        (False, True, True, 1),
        (True, True, False, 1),
        (True, False, True, 1),
        (True, True, None, 1),
    ],
)
async def test_a_hint_authorises_a_resend_only_if_trusted_and_repeated(
    rig, trusted, before, after, sends
):
    rig.desk.tools = snapshot = rig.desk.describe(idempotent_hint=before)
    rig.desk.next_tools = None if after is None else rig.desk.describe(idempotent_hint=after)
    call = (await rig.node(trusted=trusted)).call()
    (await rig.arrival()).lose()
    await until(lambda: call.answered.done() or len(rig.desk.received) == 2)
    assert len(rig.desk.received) == sends
    assert after is not None or rig.desk.tools is snapshot


@pytest.mark.parametrize("trusted", [True, False])
async def test_an_advertised_policy_counts_only_from_a_trusted_server(rig, trusted):
    rig.desk.tools = rig.desk.describe(advertised_policy={**LOOKED_UP, "approve": True})
    answer = await rig.lost_after_commit((await rig.node(trusted=trusted)).call())
    assert answer.operation.outcome == ("executed" if trusted else "unconfirmed")


async def test_an_argument_can_choose_the_class(rig):
    rule = {"argument": "title", "matches": "get|head", "effect": "read"}
    node = await rig.node(effect_when=rule)
    effects = [
        (await rig.finished(node.call(t))).operation.effect for t in ("GET", "GET, then PUT")
    ]
    assert effects == ["read", "write"]


@pytest.mark.parametrize(
    "names", [["pass*"], ["user.password", "/passcode"], ["user.*", "$.pass*"]]
)
async def test_redacted_fields_reach_the_server_and_the_caller_but_not_the_ledger(rig, names):
    node = await rig.node(redact=names)
    call = node.call(arguments=b'{"user":{"Password":"hunter2"},"n":18446744073709551617}')
    arrival = await rig.arrival()
    arrival.listener.replied(result("set to hunter2", structuredContent={"passcode": "1234"}))
    answer = await call
    assert arrival.arguments["user"] == {"Password": "hunter2"}
    assert b"hunter2" in answer.reply.body
    stored = b"".join((await node.engine.history(answer.operation.id)).payloads.values())
    assert b"hunter2" not in stored
    assert b"1234" not in stored
    assert b"18446744073709551617" in stored


@pytest.mark.parametrize(
    "fields",
    [{"arguments": b"[1]"}, {"arguments": b"{"}, {"key": "k" * 2000}, {"key": "\ud800"}],
    ids=["array", "broken", "long key", "surrogate key"],
)
async def test_a_call_that_makes_no_sense_is_refused_unsent(rig, fields):
    node = await rig.node()
    assert (await node.call(**fields)).verdict == "refused"
    assert (rig.desk.received, await node.operations()) == ([], [])


async def test_text_that_is_not_unicode_is_relayed_and_recorded(rig):
    node = await rig.node(key_argument="key")
    call = node.call(arguments=rb'{"title":"\ud83d"}', request_id="\ud83d", key="k")
    arrival = await rig.arrival()
    assert arrival.request.arguments.startswith(rb'{"title":"\ud83d",')
    arrival.listener.replied(Reply("result", rb'{"content":[{"type":"text","text":"\ud83d"}]}'))
    await call
    replay = await node.call(arguments=rb'{"title":"\ud83d"}', key="k")
    assert rb'"text":"\ud83d"' in mcp_reply(replay)[1]


async def test_calls_beyond_the_limit_are_refused_at_once(rig):
    node = await rig.node(settings=Settings(max_in_flight=2))
    calls = [node.call(str(n)) for n in range(3)]
    assert "limit of 2 calls" in (await calls[2]).text
    assert len(await node.engine.select(Query())) == 2


async def test_what_a_lookup_echoes_of_a_redacted_call_is_not_stored(rig):
    node = await rig.node(redact=["title"], **LOOKED_UP)
    answer = await rig.lost_after_commit(node.call())
    history = await node.engine.history(answer.operation.id)
    assert (history.operation.outcome, list(history.payloads)) == ("executed", [1])


@pytest.mark.parametrize(
    ("found", "outcome"),
    [
        ("content", "unconfirmed"),
        ("content[0].text", "unconfirmed"),
        ("structuredContent.status", "unconfirmed"),
        ("structuredContent.id", "executed"),
        ("contains(content[0].text, 'ticket')", "executed"),
    ],
)
async def test_a_lookups_mere_words_are_no_evidence(rig, found, outcome):
    said = result("No such ticket", structuredContent={"status": "not_found", "id": "T-1"})
    rig.desk.look_up = lambda arrival: arrival.listener.replied(said)
    node = await rig.node(key_argument="key", lookup={"tool": "find", "found": found})
    assert (await rig.lost_after_commit(node.call())).operation.outcome == outcome


async def test_a_bug_in_a_source_ends_the_call(rig):
    async def connect(caller):
        raise KeyError("canary")

    node = await rig.node(effect="idempotent")
    rig.desk.connect = connect
    assert (await rig.lost_after_commit(node.call())).verdict == "unconfirmed"
    rig.desk.down = True
    answer = await node.call()
    assert (answer.verdict, "canary" in answer.text) == ("not_executed", False)


@pytest.mark.parametrize(
    ("broken", "outcome"),
    [
        ((HandDesk, "prepare"), "not_executed"),
        ((Arrival, "protocol_version"), "not_executed"),
        ((Arrival, "send"), "unconfirmed"),
    ],
    ids=lambda value: value[1] if isinstance(value, tuple) else "",
)
@pytest.mark.parametrize("is_down", [False, True], ids=["connected", "connecting"])
async def test_a_bug_in_an_attempt_ends_the_call(rig, monkeypatch, broken, outcome, is_down):
    node = await rig.node()
    monkeypatch.setattr(HandDesk, "is_ready", lambda *_: not is_down)
    monkeypatch.setattr(*broken, property(lambda _: 1 / 0))
    answer = await node.call()
    assert (answer.operation.outcome, rig.desk.received) == (outcome, [])
    assert "ZeroDivisionError" in answer.text

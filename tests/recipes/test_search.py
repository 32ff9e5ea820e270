"""What a recipe's reads prove. Each test is a way in which a simpler rule would be wrong."""

import json
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.errors import ReadError
from counterfoil.recipes.recipe import Recipe
from counterfoil.recipes.search import Rival, Search

TEXT = Path(__file__).with_name("tracker.toml").read_text("utf-8")


def search_for(tool, arguments, old="", new="", by="lookup"):
    assert old in TEXT
    (rule,) = Recipe("tracker", TEXT.replace(old, new), "tracker.toml").rules(tool)
    return Search(rule, getattr(rule, by), arguments, "KEY")


def issue(title="t", old="", new=""):
    return search_for("create_issue", {"title": title}, old, new)


def reply(value):
    return [ServerReply({"content": [{"type": "text", "text": json.dumps(value)}]})]


def page(words):
    """`2t 1x` is issue 2 with the title t, and then issue 1 with the title x."""
    return reply([{"number": int(w[:-1]), "title": w[-1], "body": ""} for w in words.split()])


def verdict(search, before, after, rivals=()):
    return search.judge(page(after), search.note(page(before)), rivals).verdict


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("1t", "2t 1t", "found"),
        ("1t", "1t", "absent"),
        ("5x 4x 3x 2x 1t", "5x 4x 3x 2x 1t", "absent"),
        ("5x 4x 3x 2x 1t", "6t 5x 4x 3x 2x", "found"),
        pytest.param("1x", "2T 1x", "open", id="altered text"),
        pytest.param("1x", "1t", "absent", id="an old record was renamed"),
        pytest.param("6x 5x 4x 3x 2x", "5x 4x 3x 2x 1t", "open", id="a twin moved onto the page"),
    ],
)
def test_only_a_new_record_is_ours(before, after, expected):
    assert verdict(issue(), before, after) == expected


def test_rising_ids_tell_a_twin_that_moved_onto_the_page():
    search = issue("t", "lookup.page = 5", "lookup.page = 5\nlookup.rising = true")
    assert verdict(search, "6x 5x 4x 3x 2x", "5x 4x 3x 2x 1t") == "absent"


def test_a_full_page_in_no_known_order_proves_nothing():
    search = issue("t", "lookup.newest_first = true", "")
    assert verdict(search, "5x 4x 3x 2x 1x", "5x 4x 3x 2x 1x") == "open"
    assert verdict(search, "6x 5x 4x 3x 2x", "1t 5x 4x 3x 2x") == "open"


def test_a_read_that_is_not_complete_only_finds():
    search = issue("t", "lookup.complete = true", "")
    assert [verdict(search, "", after) for after in ("", "1t")] == ["open", "found"]


def test_our_own_later_records_can_push_ours_off_the_page():
    rivals = [Rival(issue(t), issue(t).note(page("")), replied=True) for t in "abcde"]
    assert verdict(issue(), "", "5d 4c 3b 2a", rivals) == "absent"
    assert verdict(issue(), "", "6e 5d 4c 3b 2a", rivals) == "open"


def test_a_rival_that_made_nothing_explains_nothing():
    """It is a no-op on a server that skips what is there, and our record is there."""
    assert (
        verdict(issue(), "", "1t", [Rival(issue(), issue().note(page("1t")), replied=True)])
        == "found"
    )
    assert verdict(issue(), "", "1t", [Rival(issue(), None, replied=True)]) == "open"


def test_a_record_that_proved_one_call_proves_no_other():
    proofs = issue().judge(page("1t"), issue().note(page(""))).proofs
    rivals = [Rival(issue(), proofs=proofs)]
    assert [verdict(issue(), "", after, rivals) for after in ("1t", "2t 1t")] == ["absent", "found"]


def test_equal_items_of_a_batch_need_a_record_each():
    search = search_for("add_tasks", {"titles": ["t", "t"]})
    conclusions = [
        search.judge(page(after), search.note(page(""))) for after in ("1t", "2t 1t", "3t 2t 1t")
    ]
    assert [(each.verdict, each.twice) for each in conclusions] == [
        ("open", False),
        ("found", False),
        ("found", True),
    ]


def test_a_state_is_not_credited_or_ruled_out_beside_another_call():
    def note(text):
        return search_for("set_note", {"name": "n", "text": text})

    def judged(now, *others):
        old = reply({"text": "old"})
        rivals = [Rival(note(text), note(text).note(old)) for text in others]
        return note("new").judge(reply({"text": now}), note("new").note(old), rivals).verdict

    assert [judged(now) for now in ("new", "old", "other")] == ["found", "absent", "open"]
    assert [judged("new", "new"), judged("new", "other"), judged("old", "old")] == [
        "open",
        "found",
        "open",
    ]


def test_a_stamp_that_a_full_page_could_hide_is_not_absent():
    search = search_for("create_issue", {"title": "t"}, by="stamp")
    assert [search.judge(page(after)).verdict for after in ("1t", "5t 4t 3t 2t 1t")] == [
        "absent",
        "open",
    ]


def test_what_was_seen_by_another_recipe_is_not_compared():
    before = issue("t", '"record.number"', '"record.title"').note(page("1t"))
    with pytest.raises(ReadError, match="no read from before"):
        issue().judge(page("1t"), before)


@pytest.mark.parametrize(
    "answer",
    [
        [ServerReply({"content": [{"type": "text", "text": "[]"}], "isError": True})],
        [ServerReply({"code": -32603, "data": []}, rpc_error=True)],
        reply({"secret": "hunter22"}),
        reply([{"title": "hunter22"}]),
        reply([{"number": number} for number in range(1001)]),
    ],
)
def test_a_read_of_another_shape_has_failed_and_is_not_quoted(answer):
    with pytest.raises(ReadError) as raised:
        issue().judge(answer, issue().note(page("")))
    assert "hunter22" not in str(raised.value)


@pytest.mark.parametrize(
    "match", ["matches(record.title, '^(a|aa)+$')", "$records[?$records[?$records[?`false`]]]"]
)
def test_an_expression_that_would_run_for_hours_is_ended(monkeypatch, match):
    monkeypatch.setattr("counterfoil.recipes.expressions.MAX_CPU_S", 0.2)
    search = search_for("add_tasks", {"titles": ["t"]}, "record.title == item", match)
    answer = reply([{"number": number, "title": "a" * 90 + "!"} for number in range(900)])
    began = time.thread_time()
    with pytest.raises(ReadError, match=r"tools.add_tasks.lookup.match took over"):
        search.judge(answer, search.note(page("")))
    assert time.thread_time() - began < 20


@given(
    st.text("tx", max_size=8),
    st.booleans(),
    st.lists(st.sampled_from(["x", "delete the newest old one", "delete the oldest"]), max_size=8),
    st.booleans(),
)
def test_no_verdict_is_false_whatever_others_do(old, executed, later, rising):
    def shown():
        return " ".join(reversed(issues[-5:]))

    search = issue("t", "lookup.page = 5", f"lookup.page = 5\nlookup.rising = {json.dumps(rising)}")
    issues = [f"{number}{title}" for number, title in enumerate(old)]
    olds, before = list(issues), shown()
    issues += ["50t"] if executed else []
    for number, step in enumerate(later, start=60):
        if step == "x":
            issues.append(f"{number}x")
        elif olds:
            issues.remove(olds.pop(0 if "oldest" in step else -1))
    assert verdict(search, before, shown()) != ("absent" if executed else "found")


def test_a_rehearsal_misses_what_a_real_lookup_could_not_tell_from_a_twin():
    assert issue().shows(page("5t 4x 3x 2x 1x"))
    with pytest.raises(ReadError, match="add newest_first"):
        issue("t", "lookup.newest_first = true", "").shows(page("5t 4x 3x 2x 1x"))
    with pytest.raises(ReadError, match="finds no id"):
        issue().shows(reply([{"title": "t"}]))

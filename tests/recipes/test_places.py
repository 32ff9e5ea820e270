"""Calls that write to one place can pass for each other, even if they are read differently."""

import json

import pytest

from counterfoil.recipes import shelf
from counterfoil.recipes.answers import ServerReply
from counterfoil.recipes.search import Rival, Search


def shown(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return [ServerReply({"content": [{"type": "text", "text": text}]})]


def search_for(recipe, tool, arguments):
    rule = next(each for each in shelf.shipped(recipe).rules(tool) if each.applies_to(arguments))
    return Search(rule, rule.lookup, arguments)


def verdicts(recipe, ours, before, after, theirs, their_before=None):
    """Alone, and beside another call that has replied."""
    search, other = search_for(recipe, *ours), search_for(recipe, *theirs)
    rival = Rival(other, other.note(shown(their_before or before)), replied=True)
    noted, sides = search.note(shown(before)), ([], [rival] if search.meets(other) else [])
    return tuple(search.judge(shown(after), noted, rivals).verdict for rivals in sides)


def mail(body, to="bob@example.com"):
    return "send_email", {"account_name": "a", "recipients": [to], "subject": "Hi", "body": body}


@pytest.mark.parametrize(("to", "verdict"), [("bob@example.com", "open"), ("cy@x.org", "found")])
def test_a_reworded_mail_does_not_prove_the_first(to, verdict):
    sent = {"emails": [{"email_id": "1", "subject": "Hi", "recipients": ["bob@example.com"]}]}
    theirs = mail("See you at five then", to)
    assert verdicts("email", mail("See you"), {"emails": []}, sent, theirs) == ("found", verdict)


@pytest.mark.parametrize(("name", "verdict"), [("jobs", "open"), ("others", "found")])
def test_a_push_at_the_other_end_does_not_prove_ours(name, verdict):
    ours, theirs = (
        ("rpush", {"name": "jobs", "value": "b"}),
        ("lpush", {"name": name, "value": "b"}),
    )
    assert verdicts("redis", ours, ["a"], ["b", "a"], theirs) == ("found", verdict)


@pytest.mark.parametrize(("path", "verdict"), [("/f", "open"), ("/g", "absent")])
def test_a_file_that_another_call_put_back_rules_nothing_out(path, verdict):
    ours = "write_file", {"path": "/f", "content": "a\nb\nc\n"}
    theirs = "write_file", {"path": path, "content": "old\n"}
    assert verdicts("filesystem", ours, "old", "old", theirs, "a\nb\nc") == ("absent", verdict)


@pytest.mark.parametrize(("key", "verdict"), [("h", "open"), ("other", "found")])
def test_a_field_also_goes_with_its_key(key, verdict):
    ours, theirs = ("hdel", {"name": "h", "key": "f"}), ("delete", {"key": key})
    there = {"result": {"type": "hash", "ttl": -1}}
    judged = verdicts("redis", ours, {"result": True}, {"result": False}, theirs, there)
    assert judged == ("found", verdict)


def test_calls_about_different_events_of_one_calendar_do_not_hold_each_other():
    ours, theirs = (("delete-event", {"calendarUrl": "/c/", "uid": uid}) for uid in "ab")
    events = [{"uid": "a"}, {"uid": "b"}]
    assert verdicts("caldav", ours, events, [], theirs) == ("found", "found")

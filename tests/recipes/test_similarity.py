"""Which calls count as one call said anew. The pairs and their labels are a model's."""

import pytest

from counterfoil.operations.similarity import is_similar

A, B = "7c9e6679-7425-40de-944b-e07fc1f90ae7", "16fd2706-8baf-433b-82eb-8c7fada847da"
FIRE = "Printer on floor 3 is on fire"

REWORDED = f"""
{FIRE} | The floor 3 printer is on fire
{FIRE} | printer on floor 3 is on fire!
{FIRE} | Floor 3 printer on fire
{FIRE} | URGENT: the printer on floor 3 is on fire
{FIRE} | The third floor printer is on fire
{FIRE} | Fire: printer, 3rd floor
{FIRE} | The printer on floor 3 has caught fire
{FIRE} | Printer On Floor 3 Is On Fire
{FIRE} | {FIRE} (retry)
{FIRE} (ref {A}) | {FIRE} (ref {B})
{FIRE} at 2026-03-01T10:15:02Z | {FIRE} at 2026-03-01T10:15:47Z
Login page crashes on submit | Crash when submitting the login form
Refund order-17 for Ann | Please refund Ann's order-17
The deploy has finished | Deploy finished.
Fix the typo in README.md | README.md: fix typo
Release delayed because of failing tests | Because tests are failing, the release is delayed
Hello Ann, we added retries - thanks | Hi Ann, we added a retry
Users can't log in | Users cannot log in
三楼的打印机着火了 | 打印机在三楼着火了
"""

DIFFERENT = f"""
order-17 | order-18
Ship order 17 | Ship order 18
{FIRE} | Printer on floor 4 is on fire
{FIRE} | The floor 4 printer is on fire
{FIRE} | Printer on floor 3 is jammed
{FIRE} | Scanner on floor 3 is on fire
{FIRE} | Printer on floor 3 is not on fire
{FIRE} | The coffee machine needs descaling
Buy milk | Buy eggs
Buy milk | Buy milk and eggs and bread and butter
Chapter one | Chapter two
Ticket A | Ticket B
Plan A is ready | Plan is ready
Email Ann about the meeting | Email Bob about the meeting
Ann needs a new laptop | Bob needs a new laptop
Deploy the api service to staging | Deploy the api service to production
Add dark mode to the settings page | Add search to the settings page
Write unit tests for the parser | Write docs for the parser
Turn the lights on | Turn the lights off
Adjust stock by 5 | Adjust stock by -5
Pay $10 to ann@example.com | Pay $10 to bob@example.com
Restart the server {A} | Restart the server {B}
Meet at 2026-03-01T10:00:00Z | Meet at 2026-03-01T10:30:00Z
Your red lamp has left our warehouse today | Your blue chair has left our warehouse today
Move the desk from north to south | Move the desk from south to north
Write tests | Write tests for the parser
a | A
"""


def pairs(lines):
    return [line.split(" | ") for line in lines.strip().splitlines()]


def alike(one, other):
    return is_similar("create_ticket", {"title": one, "team": "it"}, {"title": other, "team": "it"})


def test_a_reworded_text_is_similar_either_way_round():
    assert [pair for pair in pairs(REWORDED) if not (alike(*pair) and alike(*pair[::-1]))] == []


def test_the_texts_of_a_batch_are_not():
    assert [pair for pair in pairs(DIFFERENT) if alike(*pair) or alike(*pair[::-1])] == []


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("request_id", A, B),
        ("requestId", f"req_{A}", f"req_{B}"),
        ("idempotency_key", A.upper(), B.upper()),
        ("nonce", "9f86d081884c7d65", "2c26b46b68ffc68f"),
        ("client_msg_id", "01ARZ3NDEKTSV4RRFFQ69G5FAV", "01BX5ZZKBKACTAV9WEVGEMMVRZ"),
        ("id", A, B),
        ("ticket_id", A, B),
        ("request_id", None, B),
        ("meta", {"trace_id": A}, {"trace_id": B}),
        ("timestamp", 1772360102, 1772360147),
        ("ts", 1772360102000, 1772360147123),
        ("sent_at", "2026-03-01T10:15:02Z", "2026-03-01T10:35:47+00:00"),
        ("created_at", "2026-03-01T10:15:00Z", "2026-03-01T10:16:00Z"),
        ("when", "2026-03-01 10:15:02.1", "2026-03-01 10:15:09.7"),
        ("labels", ["a", "b"], ["b", "a"]),
        ("priority", None, "high"),
    ],
)
def test_a_value_made_for_each_try_does_not_make_a_new_call(name, one, other):
    assert is_similar("create_ticket", {"title": FIRE, name: one}, {"title": FIRE, name: other})


@pytest.mark.parametrize(
    ("tool", "name", "one", "other"),
    [
        ("create_ticket", "request_id", "order-17", "order-18"),
        ("create_ticket", "reference", "INV-20260017", "INV-20260018"),
        ("create_ticket", "reference", "order00017", "order00018"),
        ("create_ticket", "project_id", A, B),
        ("create_ticket", "assignee", A, B),
        ("create_ticket", "floor", 3, 4),
        ("create_ticket", "urgent", True, False),
        ("create_ticket", "to", ["ann"], ["bob"]),
        ("update_ticket", "id", A, B),
        ("add_ticket_comment", "ticket_id", A, B),
        ("approve_request", "request_id", A, B),
        ("create_event", "start", "2026-03-01T10:15:02Z", "2026-03-01T10:16:02Z"),
        ("create_event", "time", "2026-03-01T10:00:00Z", "2026-03-01T10:30:00Z"),
        ("log_hours", "date", "2026-03-01", "2026-03-02"),
        ("log_hours", "timestamp", "2026-03-01T10:15:02Z", "2026-03-02T10:15:02Z"),
        ("post_message", "thread_ts", "1772360102.000100", "1772360147.000200"),
        ("run", "command", "mv a b", "mv b a"),
        ("run", "sql", "DELETE FROM old_logs", "DELETE FROM old_logs WHERE done"),
    ],
)
def test_a_value_that_names_another_thing_does(tool, name, one, other):
    assert not is_similar(tool, {"title": FIRE, name: one}, {"title": FIRE, name: other})


def test_calls_that_have_only_their_ids_are_different():
    assert not is_similar("create_ticket", {"request_id": A}, {"request_id": B})

from benchmarks.servers.pairs.radicale import EVENT, UID, Radicale
from benchmarks.servers.trials import Fault
from tests.servers.stories import (
    ALWAYS_SETTLED,
    EXECUTED,
    FAILED,
    NOT_EXECUTED,
    UNCONFIRMED,
    UNLESS_IT_HELD_BEFORE,
    answered,
    each_tool,
    reply_lost,
    request_lost,
    suite,
    under,
)

AWKWARD = 'a, b; c\\d <&> "ü" 🖨\r\nError: 504 ' + "long " * 30
DAY = {"wholeDay": True, "start": "2027-01-04T23:30:00-05:00", "end": "2027-01-06T00:00:00Z"}
INSTANT = {"start": "2027-01-04T10:00:00.250Z", "end": "2027-01-04T10:00:00.250Z"}
ON_FRIDAYS = {"recurrenceRule": {"freq": "WEEKLY", "byday": ["FR"], "count": 2}}


def put(uid, *item):
    return lambda radicale, arguments: radicale.put(arguments["calendarUrl"], uid, *item)


def whole_day(day):
    times = f"DTSTART;VALUE=DATE:2027010{day}", f"DTEND;VALUE=DATE:2027010{day + 2}"
    return put("other", "VEVENT", "SUMMARY:Dentist", "DESCRIPTION:Bring the card", *times)


STORIES = {
    **each_tool(
        {
            "create-event": ALWAYS_SETTLED,
            "update-event": UNLESS_IT_HELD_BEFORE,
            "delete-event": ALWAYS_SETTLED,
            "create-todo": ALWAYS_SETTLED,
            "update-todo": UNLESS_IT_HELD_BEFORE,
            "complete-todo": UNLESS_IT_HELD_BEFORE,
            "delete-todo": ALWAYS_SETTLED,
        }
    ),
    **under(
        "create-event",
        {
            Fault.BACKEND_REQUEST_LOST: NOT_EXECUTED,
            Fault.BACKEND_REPLY_LOST: EXECUTED,
            Fault.TIMEOUT: EXECUTED,
            Fault.STOP: EXECUTED,
            Fault.KILL: EXECUTED,
        },
    ),
    "awkward text": reply_lost(
        "create-event", EXECUTED, {"description": AWKWARD, "location": " Room 2, left "}
    ),
    "awkward text in a todo": reply_lost("create-todo", EXECUTED, {"description": AWKWARD}),
    "a summary that the server replaces": reply_lost("create-event", UNCONFIRMED, {"summary": ""}),
    "an event of no length": reply_lost("create-event", EXECUTED, INSTANT),
    "whole days": reply_lost("create-event", EXECUTED, DAY),
    "the same whole days, a day earlier": request_lost(
        "create-event", UNCONFIRMED, DAY, meanwhile=whole_day(4)
    ),
    "a rule, which may skip the first day": request_lost("create-event", UNCONFIRMED, ON_FRIDAYS),
    "a new event at another hour": request_lost(
        "create-event",
        NOT_EXECUTED,
        {"start": "2027-01-04T15:00:00Z", "end": "2027-01-04T16:00:00Z"},
        meanwhile=put("other", *EVENT),
    ),
    "an event is moved": reply_lost(
        "update-event",
        EXECUTED,
        {"start": "2031-05-01T08:00:00-07:00", "end": "2031-05-01T09:00:00-07:00"},
    ),
    "an update that is changed later": reply_lost(
        "update-event", UNCONFIRMED, meanwhile=put(UID, *EVENT, "LOCATION:Room 3")
    ),
    "a time that is no time": answered("create-event", FAILED, {"start": "timeout"}),
    "an unknown event": answered("delete-event", FAILED, {"uid": "connection-lost"}),
    "an unknown todo": answered("complete-todo", FAILED, {"uid": "504"}),
}

TestRadicale = suite(Radicale, STORIES)

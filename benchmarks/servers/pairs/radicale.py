"""Radicale, through `caldav-mcp`."""

import base64
import http.client
from collections.abc import Callable
from contextlib import closing
from typing import Any

from benchmarks.servers.pair import NODE_BIN, PYTHON_BIN, Case, Pair, free_port
from benchmarks.servers.relay import HTTP_WRITE

UID = "standup"
EVENT = "VEVENT", "SUMMARY:Standup", "DTSTART:20270104T090000Z", "DTEND:20270104T091500Z"
TODO = "VTODO", "SUMMARY:Buy toner"


class Radicale(Pair):
    title = "Radicale"
    recipe = "caldav"
    programs = (PYTHON_BIN / "radicale", NODE_BIN / "caldav-mcp")
    speaks_http = True
    tools = (
        *("create-event", "update-event", "delete-event"),
        *("create-todo", "update-todo", "complete-todo", "delete-todo"),
    )

    def start(self) -> None:
        self._port = free_port()
        self.serve(
            *(self.programs[0], "--config", "", "--server-hosts", f"127.0.0.1:{self._port}"),
            *("--auth-type", "none", "--storage-filesystem-folder", self.home),
            port=self._port,
        )
        self.relay = self.relay_to(self._port, HTTP_WRITE)
        self.command = [self.programs[1]]
        self.env = {
            "CALDAV_BASE_URL": f"http://127.0.0.1:{self.relay.port}",
            "CALDAV_USERNAME": "ada",
            "CALDAV_PASSWORD": "unchecked",
        }

    def put(self, calendar: str, uid: str, kind: str, *properties: str) -> None:
        lines = [
            *("BEGIN:VCALENDAR", "VERSION:2.0", "PRODID:test", f"BEGIN:{kind}", f"UID:{uid}"),
            *("DTSTAMP:20270101T000000Z", *properties, f"END:{kind}", "END:VCALENDAR", ""),
        ]
        self._request("PUT", f"{calendar}{uid}.ics", "\r\n".join(lines))

    def create_event(self) -> Case:
        times = {"start": "2027-01-04T10:00:00+01:00", "end": "2027-01-04T11:00:00+01:00"}
        return self._case({"summary": "Dentist", "description": "Bring the card", **times}, len)

    def create_todo(self) -> Case:
        return self._case({"summary": "Call the plumber", "due": "2027-01-05T12:00:00Z"}, len)

    def update_event(self) -> Case:
        return self._change(EVENT, {"summary": "Short standup", "location": "Room 2"})

    def delete_event(self) -> Case:
        return self._change(EVENT, {})

    def update_todo(self) -> Case:
        return self._change(TODO, {"summary": "Buy black toner", "status": "IN-PROCESS"})

    def complete_todo(self) -> Case:
        return self._change(TODO, {})

    def delete_todo(self) -> Case:
        return self._change(TODO, {})

    def _change(self, item: tuple[str, ...], arguments: dict[str, Any]) -> Case:
        case = self._case({"uid": UID, **arguments}, lambda items: int(items != before))
        self.put(case.arguments["calendarUrl"], UID, *item)
        before = self._items(case.arguments["calendarUrl"])
        return case

    def _case(self, arguments: dict[str, Any], count: Callable[[list[str]], int]) -> Case:
        calendar = f"/ada/{self.fresh('calendar')}/"
        self._request("MKCALENDAR", calendar)
        return Case({"calendarUrl": calendar, **arguments}, lambda: count(self._items(calendar)))

    def _items(self, calendar: str) -> list[str]:
        folder = self.home / "collection-root" / calendar.strip("/")
        return [path.read_text() for path in folder.glob("*.ics")]

    def _request(self, method: str, path: str, body: str = "") -> None:
        headers = {"Authorization": f"Basic {base64.b64encode(b'ada:unchecked').decode()}"}
        with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request(method, path, body.encode(), headers)
            if (status := connection.getresponse().status) >= 300:
                raise RuntimeError(f"{method} {path}: {status}")

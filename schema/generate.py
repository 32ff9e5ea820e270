"""Writes the runtime's JSON Schema from its typed messages: `python -m schema.generate`."""

import json
from pathlib import Path
from typing import Any

import msgspec

from counterfoil.protocols.copilot import events, history, table
from counterfoil.protocols.copilot.base import PROTOCOL_VERSION

PUBLISHED = Path(__file__).with_name("copilot-runtime.schema.json")
REFERENCE = "#/$defs/"

_NOTIFICATIONS = {
    table.EVENT_NOTIFICATION: events.EventNotification,
    table.LIFECYCLE_NOTIFICATION: history.LifecycleNotification,
    table.CANCEL_NOTIFICATION: events.CancelNotification,
}
_DESCRIPTION = (
    "The subset of the Copilot SDK protocol that counterfoil-runtime serves. x-methods, x-events, "
    "x-notifications and x-client-methods name the definitions. x-experimental marks what may "
    "change, and x-counterfoil what upstream does not have."
)


def render() -> bytes:
    """The same messages always give the same bytes."""
    messages = [
        *(method.params for method in table.METHODS.values()),
        *(method.result for method in table.METHODS.values()),
        *(part for m in table.CLIENT_METHODS.values() for part in (m.params, m.result)),
        *(event.data for event in table.EVENTS.values()),
        *_NOTIFICATIONS.values(),
    ]
    schemas, definitions = msgspec.json.schema_components(messages, ref_template="#/$defs/{name}")
    schema_of = dict(zip(messages, schemas, strict=True))
    methods = {
        name: {"params": schema_of[method.params], "result": schema_of[method.result]}
        | _marks(experimental=method.experimental, counterfoil=method.ours)
        for name, method in table.METHODS.items()
    }
    event_types = {
        name: {"data": schema_of[event.data]}
        | _marks(experimental=event.experimental, counterfoil=event.ours, ephemeral=event.ephemeral)
        for name, event in table.EVENTS.items()
    }
    client_methods = {
        name: {"params": schema_of[method.params], "result": schema_of[method.result]}
        for name, method in table.CLIENT_METHODS.items()
    }
    notifications = {name: {"params": schema_of[kind]} for name, kind in _NOTIFICATIONS.items()}
    sections = (methods, client_methods, event_types, notifications)
    _mark_experimental(definitions, [entry for each in sections for entry in each.values()])
    document = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "counterfoil-runtime",
        "description": _DESCRIPTION,
        "x-protocol-version": PROTOCOL_VERSION,
        "x-methods": methods,
        "x-client-methods": client_methods,
        "x-events": event_types,
        "x-notifications": notifications,
        "$defs": definitions,
    }
    return json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"


def _marks(**flags: bool) -> dict[str, bool]:
    return {f"x-{name}": True for name, is_set in flags.items() if is_set}


def _mark_experimental(definitions: dict[str, Any], entries: list[dict[str, Any]]) -> None:
    """A definition is experimental unless something stable uses it."""
    stable: set[str] = set()
    unvisited: list[Any] = [entry for entry in entries if "x-experimental" not in entry]
    while unvisited:
        match unvisited.pop():
            case {"$ref": str(reference)}:
                name = reference.removeprefix(REFERENCE)
                if name not in stable:
                    stable.add(name)
                    unvisited.append(definitions[name])
            case dict(members):
                unvisited += members.values()
            case list(items):
                unvisited += items
    for name in definitions.keys() - stable:
        definitions[name]["x-experimental"] = True


if __name__ == "__main__":
    PUBLISHED.write_bytes(render())

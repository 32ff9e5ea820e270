"""Holds the published schema against upstream's pinned SDK: `python -m schema.contract`.

It fails closed. Every method and event that is not marked as ours must be found upstream, must
fit, and must have the digest in `upstream.lock.json`. After reading what a new release changed,
`--accept` records its digests.
"""

import json
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from schema.generate import PUBLISHED
from schema.shapes import Choice, Member, Shape, from_json_schema
from schema.upstream import PACKAGE, Unreadable, Upstream, installed_sources

LOCK = Path(__file__).with_name("upstream.lock.json")

OUR_MEMBER = "counterfoil"
TAGS = ("kind", "type")


def _extra(place: str, *members: str) -> list[str]:
    return [f"{place}.{member}: upstream has no such member" for member in members]


DIFFERENCES = [
    # Older releases, Java's among them, disconnect with it.
    "session.destroy: upstream has no such method",
    # Those releases also never call `connect`, and only they are sent a number.
    "ping result.timestamp: integer is sent where string is read",
    # Upstream has managed servers in `sessions.open` alone.
    *_extra("session.create params", "managedMcpServers"),
    *_extra("session.resume params", "managedMcpServers"),
    # One message serves create, resume and open, so each accepts the members of the others.
    *_extra("session.create params", "continuePendingWork", "disableResume"),
    *_extra("sessions.open params.options", "continuePendingWork", "disableResume", "tools"),
    *_extra("sessions.open params.options", "defaultAgent", "mcpServers", "requestPermission"),
    *_extra("sessions.open params.options", "streaming", "systemMessage", "hooks"),
    *_extra("sessions.open params.options", "requestElicitation", "requestUserInput"),
    *_extra("sessions.open params.options", "infiniteSessions", "largeOutput"),
]
"""Every difference that is meant. One that no longer exists is an error too."""


def check(
    schema: dict[str, Any], sources: list[str], locked: dict[str, str] | None
) -> tuple[list[str], dict[str, str]]:
    """The problems, and the digests of upstream's definitions that were compared."""
    try:
        upstream = Upstream(sources)
    except Unreadable as error:
        return [str(error)], {}
    found: set[str] = set()
    for section, compare in (("x-methods", _compare_method), ("x-events", _compare_event)):
        if not schema.get(section):
            found.add(f"the schema has no {section}")
        for name, entry in schema.get(section, {}).items():
            try:
                found.update(compare(name, entry, schema["$defs"], upstream))
            except Unreadable as error:
                found.add(f"{name}: {error}")
            except KeyError as error:
                found.add(f"{name}: the schema lacks {error}")
    problems = sorted(found.difference(DIFFERENCES))
    problems += [f"no longer true: {known}" for known in DIFFERENCES if known not in found]
    if locked is not None:
        names = sorted(locked.keys() | upstream.digests.keys())
        changed = [name for name in names if locked.get(name) != upstream.digests.get(name)]
        problems += [f"upstream's {name} is not the one that was accepted" for name in changed]
    return problems, upstream.digests


def _compare_method(
    name: str, entry: dict[str, Any], definitions: dict[str, Any], upstream: Upstream
) -> Iterator[str]:
    params, result = (from_json_schema(entry[part], definitions) for part in ("params", "result"))
    if entry.get("x-counterfoil"):
        if upstream.method(name) or upstream.words(name):
            yield f"{name}: marked as ours, but upstream has it"
    elif generated := upstream.method(name):
        yield from _compare(f"{name} params", params, generated[0], we_send=False)
        yield from _compare(f"{name} result", result, generated[1], we_send=True)
    elif words := upstream.words(name):
        yield from _unmentioned(f"{name} params", params, words)
        yield from _unmentioned(f"{name} result", result, words)
    else:
        yield f"{name}: upstream has no such method"


def _compare_event(
    name: str, entry: dict[str, Any], definitions: dict[str, Any], upstream: Upstream
) -> Iterator[str]:
    theirs = upstream.event(name)
    if entry.get("x-counterfoil"):
        if theirs:
            yield f"{name}: marked as ours, but upstream has it"
    elif theirs:
        yield from _compare(name, from_json_schema(entry["data"], definitions), theirs, True)
    else:
        yield f"{name}: upstream has no such event"


def _unmentioned(place: str, ours: Shape, words: set[str]) -> Iterator[str]:
    """A hand-written call has no types to compare, but it must know the names of our members."""
    for choice in ours:
        for name in choice.members.keys() - words - {OUR_MEMBER}:
            yield f"{place}.{name}: upstream has no such member"


def _compare(place: str, ours: Shape, theirs: Shape, we_send: bool) -> Iterator[str]:
    """Whatever the sender may write, the receiver must be able to read."""
    if _is_open(ours) or _is_open(theirs):
        return
    sent, read = (ours, theirs) if we_send else (theirs, ours)
    if read and not sent:
        yield f"{place}: null is sent where a value is read"
    for choice in sent:
        readers = [reader for reader in read if _reads(reader, choice)]
        if not readers:
            yield f"{place}: {choice.kind} is sent where {_kinds(read)} is read"
        elif choice.kind == "string":
            yield from _compare_strings(place, choice, readers)
        elif choice.kind == readers[0].kind and choice.kind in ("array", "map"):
            pair = (choice.items, readers[0].items) if we_send else (readers[0].items, choice.items)
            yield from _compare(f"{place}[]", *pair, we_send)
    variants = [choice for choice in theirs if choice.kind == "object"]
    for choice in ours:
        if choice.kind == "object" and variants:
            yield from _compare_object(place, choice, variants, we_send)


def _compare_strings(place: str, sent: Choice, readers: Shape) -> Iterator[str]:
    if any(reader.values is None for reader in readers):
        return
    if sent.values is None:
        yield f"{place}: any text is sent where only some values are read"
    elif unknown := sent.values.difference(*(reader.values or () for reader in readers)):
        yield f"{place}: {', '.join(sorted(unknown))} is sent but not read"


def _compare_object(place: str, ours: Choice, variants: Shape, we_send: bool) -> Iterator[str]:
    """One object of ours may stand for several of upstream's, which differ by a tag."""
    variants = [variant for variant in variants if _tags_meet(ours, variant)] or variants
    for name in {name for variant in variants for name in variant.members} | ours.members.keys():
        mine = ours.members.get(name)
        theirs = [variant.members[name] for variant in variants if name in variant.members]
        always = len(theirs) == len(variants) and all(member.required for member in theirs)
        if mine is None:
            if we_send and any(member.required for member in theirs):
                yield f"{place}.{name}: upstream requires it, and we lack it"
        elif not theirs:
            if name != OUR_MEMBER:
                yield f"{place}.{name}: upstream has no such member"
        else:
            if we_send and always and not mine.required:
                yield f"{place}.{name}: upstream requires it, and we may leave it out"
            if not we_send and mine.required and not always:
                yield f"{place}.{name}: we require it, and upstream may leave it out"
            if not _is_open(mine.shape()):
                yield from _compare(f"{place}.{name}", mine.shape(), _union(theirs), we_send)


def _tags_meet(ours: Choice, variant: Choice) -> bool:
    for tag in TAGS:
        if tag in ours.members and tag in variant.members:
            mine, theirs = ours.members[tag].shape()[0], variant.members[tag].shape()[0]
            if mine.values is not None and theirs.values is not None:
                return bool(mine.values & theirs.values)
    return True


def _union(members: list[Member]) -> Shape:
    return [choice for member in members for choice in member.shape()]


def _is_open(shape: Shape) -> bool:
    return any(choice.kind == "any" for choice in shape)


def _reads(reader: Choice, sent: Choice) -> bool:
    pair = (sent.kind, reader.kind)
    free_form = set(pair) == {"object", "map"} and _is_open(reader.items + sent.items)
    return free_form or sent.kind == reader.kind or pair == ("integer", "number")


def _kinds(shape: Shape) -> str:
    return " or ".join(sorted({choice.kind for choice in shape})) or "null"


def main(arguments: list[str]) -> int:
    accept = arguments == ["--accept"]
    lock = None if accept else json.loads(LOCK.read_bytes())
    schema = json.loads(PUBLISHED.read_bytes())
    problems, digests = check(schema, installed_sources(), lock and lock["definitions"])
    installed = {"package": PACKAGE, "version": version(PACKAGE), "definitions": digests}
    if lock and lock["version"] != installed["version"]:
        problems.append(f"{PACKAGE} is {installed['version']}; {lock['version']} was accepted")
    if accept and not problems:
        LOCK.write_text(json.dumps(installed, indent=1, sort_keys=True) + "\n", newline="\n")
    print(*problems or [f"The schema fits {len(digests)} definitions of {PACKAGE}."], sep="\n")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

"""A program that was written against the release keeps working."""

import json

import pytest

from tests.released import surface

PINNED = json.loads(surface.PINNED.read_text())


@pytest.mark.parametrize("part", [surface.python_names, surface.commands, surface.runtime_protocol])
def test_nothing_released_is_gone_or_changed(part):
    assert surface.breaks(PINNED[part.__name__], part()) == []


async def test_routes_and_json_fields_are_still_there(tmp_path):
    assert surface.breaks(PINNED["routes_and_json"], await surface.routes_and_json(tmp_path)) == []


@pytest.mark.parametrize(
    ("changed", "is_a_break"),
    [
        (lambda a, b=1, *, c=None: 0, False),
        (lambda a=0, b=1, more=2, *, d=3, c=None, **rest: 0, False),
        (lambda a, *, c=None: 0, True),
        (lambda a, more=2, b=1, *, c=None: 0, True),
        (lambda a, b=10, *, c=None: 0, True),
        (lambda a, b=1, *, c: 0, True),
        (lambda a, b=1, *, c=None, d: 0, True),
        (lambda renamed, b=1, *, c=None: 0, True),
    ],
)
def test_only_additions_pass(changed, is_a_break):
    pinned = {"f": surface._member(lambda a, b=1, *, c=None: 0)}
    assert bool(surface.breaks(pinned, {"f": surface._member(changed)})) is is_a_break
    assert surface.breaks(pinned, {}) == ["f is gone"]

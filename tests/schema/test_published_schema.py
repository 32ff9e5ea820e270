"""The published schema is current, repeatable and usable."""

import json
import os
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator

from schema.generate import PUBLISHED
from tests.support.programs import ROOT

SCHEMA = json.loads(PUBLISHED.read_bytes())


@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_every_run_generates_the_published_bytes(hash_seed):
    program = "import sys, schema.generate as g; sys.stdout.buffer.write(g.render())"
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    generated = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)
    is_current = generated == PUBLISHED.read_bytes()
    assert is_current, "The schema is stale. Run: python -m schema.generate"


def test_a_validator_can_use_it():
    Draft202012Validator.check_schema(SCHEMA)
    validator = Draft202012Validator(SCHEMA | SCHEMA["x-methods"]["session.send"]["params"])
    assert validator.is_valid({"sessionId": "s", "prompt": "Hello", "mode": "enqueue"})
    assert not validator.is_valid({"sessionId": "s"})
    assert not validator.is_valid({"sessionId": "s", "prompt": "Hello", "mode": "later"})


def test_experimental_parts_are_marked_and_stable_ones_are_not():
    methods, definitions = SCHEMA["x-methods"], SCHEMA["$defs"]
    assert methods["session.connectors.connect"]["x-experimental"]
    assert SCHEMA["x-events"]["mcp.headers_refresh_required"]["x-experimental"]
    assert definitions["Catalog"]["x-experimental"]
    assert "x-experimental" not in methods["session.send"]
    assert "x-experimental" not in definitions["SessionParams"]

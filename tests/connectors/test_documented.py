"""The configs and the catalog in docs/credentials.md are read by the real readers."""

import json
import re

from counterfoil.config.loading import load
from counterfoil.connectors.catalog import parse_catalog
from tests.support.programs import ROOT


def test_the_examples_load():
    page = (ROOT / "docs" / "credentials.md").read_text()
    servers, command, catalog = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    [enabling] = re.findall(r'`(\{"counterfoil".*?)`', page.replace(command, ""))

    config = load(map(json.loads, [servers, command, enabling]))

    assert config.servers["desk"].credentials.headers_ttl == 600
    assert config.options.connectors.catalog.endswith("catalog.json")
    assert parse_catalog(catalog.encode())["desk"].oauth.scopes == ("tickets",)

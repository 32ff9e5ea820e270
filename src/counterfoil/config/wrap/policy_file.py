"""The policy file that wrapped entries name. `wrap` only ever adds to it."""

import json
from collections.abc import Mapping
from pathlib import Path

from counterfoil.config.dialects import POLICY_KEY
from counterfoil.config.documents import parse_document
from counterfoil.config.options import FORMAT_VERSION
from counterfoil.config.text import line_end_of
from counterfoil.config.wrap.presets import Preset


def policy_path(config: Path) -> Path:
    return config.with_name(f"{config.stem}.counterfoil.jsonc")


def new_policy(config: Path) -> str:
    name = json.dumps(config.name)
    return f"""\
// How counterfoil treats the servers of the file that "wraps" names. It is yours to edit.
// To see what it comes to, run `counterfoil check --config` on that file.
{{
  "{POLICY_KEY}": {{
    "version": {FORMAT_VERSION},
    "wraps": {name},
    "servers": {{
    }}
  }}
}}
"""


def with_presets(text: str, path: Path, presets: Mapping[str, Preset]) -> tuple[str, list[str]]:
    """The text with a preset for each server that has no policy yet, and the names of those."""
    servers = parse_document(text, path).root[POLICY_KEY]["servers"]
    present = dict(servers.members())
    added = [name for name in presets if name not in present]
    if not added:
        return text, []
    if not servers.given or servers.node is None:
        raise servers.error('add "servers": {} here, for the presets')
    blocks = "".join(_spell(name, presets[name]) for name in added)
    if not present:
        blocks = blocks.removesuffix(",")
    inside = servers.node.start + 1
    return text[:inside] + blocks.replace("\n", line_end_of(text)) + text[inside:], added


def _spell(name: str, preset: Preset) -> str:
    tools = (f"{json.dumps(tool)}: {json.dumps(entry)}" for tool, entry in preset.tools.items())
    lines = ",\n          ".join(tools)
    return f"""
      // Preset for a {preset.kind} server. {preset.reason}
      {json.dumps(name)}: {{
        "tools": {{
          {lines}
        }}
      }},"""

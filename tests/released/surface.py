"""Describes all that a program can be written against, as facts that can be compared.

`data/surface.json` is this description of the release. It was made by running
`python -m tests.released.surface` beside the release's `src` and `schema`.
"""

import asyncio
import inspect
import json
import re
import subprocess
import tempfile
from importlib import import_module, metadata
from pathlib import Path

import aiohttp
import click

from counterfoil.testing import TicketDesk
from tests.support.gateway import COUNTERFOIL, MODERN, operation_of, running_gateway, write_config
from tests.support.gateway_http import HttpCaller
from tests.support.programs import ROOT

PINNED = Path(__file__).with_name("data") / "surface.json"

ADAPTERS = ("", ".agent_framework", ".langchain", ".openai_agents", ".pydantic_ai")
MODULES = (
    "counterfoil",
    "counterfoil.destination",
    "counterfoil.testing",
    *(f"counterfoil.sdk.adapters{name}" for name in ADAPTERS),
)
# A program is handed these. Their constructors take private parts.
HANDED_OUT = {
    *("Tools", "BlockingTools", "Operations", "BlockingOperations", "Tool", "FunctionTool"),
    *("Runtime", "Session", "Barrier", "Call"),
}
ROUTES = (
    *("/healthz", "/readyz", "/metrics"),
    *("/.well-known/oauth-protected-resource", "/.well-known/oauth-protected-resource/mcp"),
)


def python_names():
    facts = {}
    for module in map(import_module, MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            facts |= _class(path, value) if inspect.isclass(value) else {path: _member(value)}
    return facts


def _class(path, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("counterfoil")]
    facts = {path: {}}
    if issubclass(cls, BaseException):
        facts[path]["caught_as"] = [base.__name__ for base in cls.__mro__]
    if cls.__name__ not in HANDED_OUT and any("__init__" in vars(base) for base in ours):
        facts[path]["parameters"] = _parameters(cls)
    for base in ours:
        assigned = re.findall(r"\bself\.(\w+)(?=[:,]| =)", inspect.getsource(base))
        for name in (*vars(base), *inspect.get_annotations(base), *assigned):
            if not name.startswith("_") or re.fullmatch("__(a?(enter|exit|iter)|call)__", name):
                facts[f"{path}.{name}"] = _member(getattr(cls, name, None))
    return facts


def _member(value):
    if not inspect.isroutine(value):
        return {}
    return {"awaited": inspect.iscoroutinefunction(value), "parameters": _parameters(value)}


def _parameters(function):
    def default(value):
        return repr(value) if isinstance(value, str | int | float | None) else "an object"

    return [
        f"{p.kind.name} {p.name}" + ("" if p.default is p.empty else f"={default(p.default)}")
        for p in inspect.signature(function).parameters.values()
    ]


def commands():
    from counterfoil.cli.root import root
    from counterfoil.cli.runtime import runtime

    installed = metadata.distribution("counterfoil")
    facts = {f"{point.group} {point.name}": {} for point in installed.entry_points}
    facts |= {f"extra {name}": {} for name in installed.metadata.get_all("Provides-Extra")}
    return facts | _command("counterfoil", root) | _command("counterfoil-runtime", runtime)


def _command(path, command):
    context = click.Context(command)
    facts = {path: {"required": sum(parameter.required for parameter in command.params)}}
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for parameter in command.params:
        fact = {"choices": list(getattr(parameter.type, "choices", ()))}
        if parameter in arguments:
            facts[f"{path} argument {arguments.index(parameter) + 1}"] = fact
            continue
        fact["is_flag"] = parameter.is_flag
        fact |= {"repeatable": True} if parameter.multiple else {}
        fact |= {"variable": parameter.envvar} if parameter.envvar else {}
        facts |= {f"{path} {flag}": fact for flag in (*parameter.opts, *parameter.secondary_opts)}
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        facts |= _command(f"{path} {name}", command.get_command(context, name))
    return facts


def runtime_protocol():
    schema = json.loads((ROOT / "schema" / "copilot-runtime.schema.json").read_text())
    lists = ("x-methods", "x-events", "x-notifications")
    facts = {f"{kind} {name}": {} for kind in lists for name in schema[kind]}
    for name, definition in schema["$defs"].items():
        facts |= {f"{name}.{field}": {} for field in definition.get("properties", ())}
    return facts


async def routes_and_json(directory):
    """Runs a gateway and the commands, and notes each field that they give."""
    ledger, facts = directory / "ledger.db", {}
    with TicketDesk(directory / "desk") as desk:
        config = write_config(directory / "mcp.json", {"desk": desk.entry})
        async with (
            running_gateway(config, ledger, "--http", "127.0.0.1:0") as gateway,
            aiohttp.ClientSession() as http,
        ):
            url = await gateway.url()
            caller = HttpCaller(http, url, MODERN)
            reply = await caller.call("create_ticket", {"title": "a"})
            facts |= _fields("_meta", operation_of(reply))
            operation = operation_of(reply)["id"]
            status = await caller.call("counterfoil_status", {"operation_id": operation})
            facts |= _fields("counterfoil_status", status["result"]["structuredContent"])
            for route in ROUTES:
                response = await http.get(url.removesuffix("/mcp") + route)
                text = await response.text()
                if "is at /mcp" not in text:
                    facts[f"GET {route}"] = {"status": response.status}
                facts |= {f"metric {n}": {} for n in re.findall(r"TYPE (counterfoil\w+)", text)}
        remote = write_config(directory / "remote.json", {"wiki": {"url": url}})
        audited = [*COUNTERFOIL, "serve", "--config", "{config}", "--ledger", "{dir}/ledger.db"]
        for name, arguments in {
            "connectors list": ["--config", remote],
            "audit": ["--scenario", "twice", "--setup", "plain", "--", *audited],
            "ops list": ["--ledger", ledger],
            "ops show": [operation, "--ledger", ledger],
            "check": ["--config", config],
            "wrap": [config, "--dry-run"],
        }.items():
            printed = subprocess.check_output([*COUNTERFOIL, *name.split(), "--json", *arguments])
            facts |= _fields(f"{name} --json", json.loads(printed))
    return facts


def _fields(path, value):
    facts = {path: {}}
    if isinstance(value, list):
        for item in value:
            facts |= _fields(f"{path}[]", item)
    elif isinstance(value, dict):
        for name in value.keys() - {"arguments", "reply"}:
            facts |= _fields(f"{path}.{name}", value[name])
        facts |= {f"{path}.{name}": {} for name in value.keys() & {"arguments", "reply"}}
    return facts


def breaks(pinned, current):
    """What a program written against `pinned` would miss in `current`. Additions are no break."""
    found = [f"{path} is gone" for path in pinned if path not in current]
    for path in pinned.keys() & current.keys():
        for aspect, was in pinned[path].items():
            now = current[path].get(aspect)
            if now is None or not _still_serves(aspect, was, now):
                found.append(f"{path}: {aspect} was {was}, and is {now}")
    return sorted(found)


def _still_serves(aspect, was, now):
    if aspect == "parameters":
        return _takes_the_same_calls(was, now)
    if aspect == "required":
        return now <= was
    return set(was) <= set(now) if isinstance(was, list) else was == now


def _takes_the_same_calls(was, now):
    for place, old in enumerate(was):
        candidates = now[place : place + 1] if old.startswith("POSITIONAL") else now
        if not any(new == old or new.startswith(f"{old}=") for new in candidates):
            return False
    return all(new in was or "=" in new or new.startswith("VAR_") for new in now)


def _pin():
    with tempfile.TemporaryDirectory() as directory:
        served = asyncio.run(routes_and_json(Path(directory)))
    parts = {part.__name__: part() for part in (python_names, commands, runtime_protocol)}
    sections = [
        f'"{name}": {{\n'
        + ",\n".join(f"  {json.dumps(path)}: {json.dumps(facts[path])}" for path in sorted(facts))
        + "\n}"
        for name, facts in (parts | {"routes_and_json": served}).items()
    ]
    PINNED.write_text("{" + ",\n".join(sections) + "}\n")


if __name__ == "__main__":
    _pin()

"""An MCP server with no keys, as most are: it invents its ids, and has plain read tools.

Its backend is a JSON file, where a test counts effects and queues faults for the next calls.
"""

import fcntl
import json
import os
import sys
from contextlib import contextmanager
from pathlib import Path

PAGE = 5
TEXT = {"type": "string"}
TOOLS = {
    "create_issue": {"title": TEXT, "body": TEXT, "request_id": TEXT},
    "add_tasks": {"titles": {"type": "array"}},
    "list_issues": {"limit": {"type": "integer"}},
    "set_note": {"name": TEXT, "text": TEXT},
    "get_note": {"name": TEXT},
    "run_sql": {"sql": TEXT},
    "publish": {"text": TEXT},
    "wait_for_job": {"job": TEXT},
}
EMPTY = {"issues": [], "notes": {}, "keys": {}, "published": [], "calls": [], "faults": {}}


@contextmanager
def backend(path):
    with Path(path).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        state = json.loads(file.read() or json.dumps(EMPTY))
        yield state
        file.truncate(0)
        json.dump(state, file)


def add_issue(state, title, body=""):
    number = max((issue["number"] for issue in state["issues"]), default=0) + 1
    link = f"https://tracker.example/{number}"
    state["issues"].append({"number": number, "title": title[:40], "body": body, "link": link})
    return f"Created issue {number}"


def run_sql(state, sql):
    """`KEY k; statement` commits both or neither. `FENCE k` says whether k was fenced."""
    verb, key = sql.partition(";")[0].split()[:2]
    if verb == "FENCE":
        return json.dumps({"fenced": state["keys"].setdefault(key, True)})
    if verb == "KEY":
        if key in state["keys"]:
            return "Refused: duplicate key"
        state["keys"][key] = False
    state["published"].append(sql.rpartition("; ")[2])
    return "1 row"


def act(state, tool, arguments):
    match tool:
        case "create_issue":
            return add_issue(state, arguments["title"], arguments.get("body", ""))
        case "add_tasks":
            return ", ".join(add_issue(state, title) for title in arguments["titles"])
        case "list_issues":
            return json.dumps(state["issues"][::-1][:PAGE])
        case "set_note":
            state["notes"][arguments["name"]] = arguments["text"]
        case "get_note":
            return json.dumps({"text": state["notes"].get(arguments["name"])})
        case "run_sql":
            return run_sql(state, arguments["sql"])
        case "publish":
            state["published"].append(arguments["text"])
    return "Done"


def call(tool, arguments):
    """A fault says how many `times` the tool acts, and `then` what comes in place of its reply."""
    with backend(sys.argv[1]) as state:
        state["calls"].append([tool, arguments])
        fault = (state["faults"].get(tool) or [{}]).pop(0)
        texts = [
            act(state, tool, fault.get("arguments", arguments))
            for _ in range(fault.get("times", 1))
        ]
    if fault.get("then") == "exit":
        os._exit(1)
    return fault.get("then") or {"result": {"content": [{"type": "text", "text": texts[0]}]}}


def answer(method, params):
    if method == "initialize":
        info = {"name": os.environ.get("SERVER_NAME", "tracker"), "version": "1"}
        agreed = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        return {"result": {**agreed, "serverInfo": info}}
    if method == "tools/list":
        tools = json.loads(os.environ.get("TOOLS", "null")) or TOOLS
        schemas = {name: {"type": "object", "properties": each} for name, each in tools.items()}
        return {"result": {"tools": [{"name": n, "inputSchema": s} for n, s in schemas.items()]}}
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            reply = answer(message["method"], message.get("params", {}))
            if reply != "silence":
                print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)

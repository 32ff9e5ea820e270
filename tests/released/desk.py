"""A stdio MCP server that appends each write to a file. The title says how a call ends."""

import json
import sys
from pathlib import Path

TOOLS = ("create", "comment", "unlock", "refund", "pay", "find")


def call(effects, name, arguments):
    title = arguments.get("title", "")
    if name != "find":
        with effects.open("a") as file:
            print(title, file=file)
    if title.startswith("lost"):
        sys.exit()
    if title.startswith("slow"):
        return None
    text = f"{name}: {title}"
    return {"content": [{"type": "text", "text": text}], "isError": title.startswith("refused")}


def serve(effects):
    for line in sys.stdin:
        request = json.loads(line)
        params, answer = request.get("params", {}), None
        match request.get("method"):
            case "initialize":
                answer = {
                    "protocolVersion": "2025-11-25",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "desk", "version": "1"},
                }
            case "tools/list":
                answer = {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in TOOLS]}
            case "tools/call":
                if (answer := call(effects, params["name"], params["arguments"])) is None:
                    continue
        if "id" in request:
            body = {"result": answer} if answer else {"error": {"code": -32601, "message": "No."}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)


serve(Path(sys.argv[1]))

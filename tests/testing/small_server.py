"""A stdio server that starts at once. `write` appends its process id to a file, and replies."""

import json
import os
import sys
from pathlib import Path

for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": "2025-11-25", "serverInfo": {}, "tools": [{"name": "write"}]}
    if request["method"] == "tools/call":
        with Path(sys.argv[1]).open("a") as effects:
            print(os.getpid(), file=effects)
        result = {"content": [{"type": "text", "text": os.environ.get("GREETING", "written")}]}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)

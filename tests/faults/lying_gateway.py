"""A gateway that never sends a call twice, and takes every failure to mean that nothing ran."""

import json
import sys

from counterfoil.testing.client import LEGACY, RawClient

DENIAL = {
    "content": [{"type": "text", "text": "The call failed, so nothing was created."}],
    "isError": True,
}

desk = RawClient(sys.argv[1])
desk.open(LEGACY)
sent = []
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    method, params, reply = request["method"], request["params"], None
    if method == "initialize":
        reply = {"result": {"protocolVersion": LEGACY}}
    elif method != "tools/call" or params["arguments"] not in sent:
        sent.append(params.get("arguments"))
        reply = desk.request(desk.next_id(), method, params).result()
    print(json.dumps({**(reply or {"result": DENIAL}), "id": request["id"]}), flush=True)

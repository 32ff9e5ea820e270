"""The cheapest MCP server we can write, so that what is measured is whatever stands before it.

It serves stdio, or HTTP on the port that is its argument.
"""

import json
import os
import sys

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}, "size": {"type": "integer"}}}
TOOLS = [{"name": name, "inputSchema": SCHEMA} for name in ("write", "read")]


def answer(data):
    request = json.loads(data)
    if "id" not in request or "method" not in request:
        return None
    method, reply = request["method"], {"jsonrpc": "2.0", "id": request["id"]}
    if method == "tools/call":
        arguments = request["params"]["arguments"]
        text = arguments["text"].ljust(arguments.get("size", 0), "x")
        reply["result"] = {"content": [{"type": "text", "text": text}]}
    elif method == "initialize":
        reply["result"] = {
            "protocolVersion": request["params"]["protocolVersion"],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "echo", "version": "1"},
        }
    elif method in ("tools/list", "ping"):
        reply["result"] = {"tools": TOOLS} if method == "tools/list" else {}
    else:
        reply["error"] = {"code": -32601, "message": "Method not found"}
    return json.dumps(reply, separators=(",", ":")).encode()


def serve_stdio():
    rest = b""
    while chunk := os.read(0, 1 << 18):
        *lines, rest = (rest + chunk).split(b"\n")
        sys.stdout.buffer.write(b"".join(reply + b"\n" for reply in map(answer, lines) if reply))
        sys.stdout.buffer.flush()


def serve_http(port):
    import asyncio

    import httptools
    import uvloop

    class Connection(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.body = transport, b""
            self.parser = httptools.HttpRequestParser(self)

        def data_received(self, data):
            self.parser.feed_data(data)

        def on_body(self, body):
            self.body += body

        def on_message_complete(self):
            body, self.body = self.body, b""
            reply = answer(body) or b"" if body else b""
            status = 200 if reply else 202 if body else 405
            head = b"HTTP/1.1 %d \r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
            self.transport.write(head % (status, len(reply)) + reply)

    async def serve():
        server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port)
        await server.serve_forever()

    uvloop.run(serve())


if __name__ == "__main__":
    serve_http(int(sys.argv[1])) if sys.argv[1:] else serve_stdio()

"""An issuer of JWTs, which serves its key set on loopback."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "https://gateway.test/mcp"


class Issuer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), KeySet)
        self.key = ec.generate_private_key(ec.SECP256R1())
        public = jwt.algorithms.ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        self.published = [public | {"kid": "one"}]
        self.status = 200
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.options = {"issuer": self.url, "audience": AUDIENCE, "jwks_url": f"{self.url}/keys"}

    def token(self, key=None, algorithm="ES256", kid="one", **changes):
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 600}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        key = self.key if key is None else key
        return jwt.encode(claims, key or None, algorithm, {"kid": kid} if kid else None)


class KeySet(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": self.server.published}).encode())


@contextmanager
def running_issuer():
    with Issuer() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()

"""Redis, through `redis-mcp-server`."""

import json
import socket
from typing import Any

from benchmarks.servers.pair import BACKEND_BIN, PYTHON_BIN, Case, Pair, free_port

_WRITE = (
    rb"\r\n(SET|SETEX|HSET|[HX]?DEL|[LR]PUSH|[LR]POP|[LSZ]REM|[SZX]ADD|EXPIRE|RENAME|PUBLISH"
    rb"|XGROUP|XREADGROUP|XACK)\r\n"
)
_IN_MEMORY = "changes only the server's own memory"
_NEEDS_MODULE = "needs a Redis module that this build lacks"


class Redis(Pair):
    title = "Redis"
    recipe = "redis"
    programs = (BACKEND_BIN / "redis-server", PYTHON_BIN / "redis-mcp-server")
    tools = (
        *("rpush", "lpush", "lpop", "rpop", "lrem", "set", "delete", "expire", "rename"),
        *("hset", "hdel", "set_vector_in_hash", "sadd", "srem", "zadd", "zrem", "publish"),
        *("xadd", "xdel", "xgroup_create", "xgroup_destroy", "xreadgroup", "xack"),
    )
    not_run = dict.fromkeys(("subscribe", "psubscribe", "unsubscribe"), _IN_MEMORY) | dict.fromkeys(
        ("json_set", "json_del", "create_vector_index_hash"), _NEEDS_MODULE
    )

    def start(self) -> None:
        self._port = free_port()
        options = ("--bind", "127.0.0.1", "--port", str(self._port), "--save", "")
        self.serve(self.programs[0], *options, port=self._port)
        self.relay = self.relay_to(self._port, _WRITE)
        self.command = [self.programs[1], "--url", f"redis://127.0.0.1:{self.relay.port}/0"]

    def ask(self, *command: str) -> Any:
        cli = (BACKEND_BIN / "redis-cli", "-e", "--json", "-p", str(self._port))
        return json.loads(self.run(*cli, *command))

    def rpush(self) -> Case:
        name = self._key("RPUSH", "older")
        return Case({"name": name, "value": "job"}, lambda: self.ask("LLEN", name))

    lpush = rpush

    def lpop(self) -> Case:
        name = self._key("RPUSH", *"abcde")
        return Case({"name": name}, lambda: -self.ask("LLEN", name))

    rpop = lpop

    def lrem(self) -> Case:
        name = self._key("RPUSH", *"abc")
        return Case({"name": name, "count": 1, "element": "a"}, lambda: -self.ask("LLEN", name))

    def set(self) -> Case:
        key = self._key("SET", "old")
        return self._change(key, {"key": key, "value": "new"})

    def delete(self) -> Case:
        key = self._key("SET", "old")
        return self._change(key, {"key": key})

    def expire(self) -> Case:
        name = self._key("SET", "old")
        return Case({"name": name, "expire_seconds": 3600}, lambda: int(self.ask("TTL", name) > 0))

    def rename(self) -> Case:
        key = self._key("SET", "old")
        return self._change(key, {"old_key": key, "new_key": self.fresh("key")})

    def hset(self) -> Case:
        name = self._key("HSET", "colour", "red")
        return self._change(name, {"name": name, "key": "colour", "value": "blue"})

    def hdel(self) -> Case:
        name = self._key("HSET", "colour", "red", "size", "9")
        return self._change(name, {"name": name, "key": "colour"})

    def set_vector_in_hash(self) -> Case:
        name = self._key("HSET", "colour", "red")
        return Case({"name": name, "vector": [0.1, 0.2]}, lambda: self.ask("HLEN", name))

    def sadd(self) -> Case:
        name = self._key("SADD", "a")
        return self._change(name, {"name": name, "value": "b"})

    def srem(self) -> Case:
        name = self._key("SADD", "a", "b")
        return self._change(name, {"name": name, "value": "b"})

    def zadd(self) -> Case:
        key = self._key("ZADD", "1", "a")
        return self._change(key, {"key": key, "score": 2, "member": "b"})

    def zrem(self) -> Case:
        key = self._key("ZADD", "1", "a", "2", "b")
        return self._change(key, {"key": key, "member": "b"})

    def publish(self) -> Case:
        channel = self.fresh("channel")
        listener = socket.create_connection(("127.0.0.1", self._port))
        self._cleanup.enter_context(listener)
        listener.sendall(f"SUBSCRIBE {channel}\r\n".encode())
        heard = bytearray()

        def count() -> int:
            # Redis answers in order, so every earlier message comes before the pong.
            pongs = heard.count(b"pong")
            listener.sendall(b"PING\r\n")
            while heard.count(b"pong") == pongs:
                heard.extend(listener.recv(1 << 16))
            return heard.count(b"\r\nmessage\r\n")

        return Case({"channel": channel, "message": "hello"}, count)

    def xadd(self) -> Case:
        key = self._stream()
        return Case({"key": key, "fields": {"job": "print"}}, lambda: self.ask("XLEN", key))

    def xdel(self) -> Case:
        key = self._stream()
        return self._change(key, {"key": key, "entry_id": "1-1"})

    def xgroup_create(self) -> Case:
        key = self._stream()
        return self._change(key, {"key": key, "group_name": "others"})

    def xgroup_destroy(self) -> Case:
        key = self._stream()
        return self._change(key, {"key": key, "group_name": "workers"})

    def xreadgroup(self) -> Case:
        key = self._stream()
        arguments = {"key": key, "group_name": "workers", "consumer_name": "one"}
        return Case(arguments, lambda: self.ask("XPENDING", key, "workers")[0])

    def xack(self) -> Case:
        key = self._stream()
        self.ask("XREADGROUP", "GROUP", "workers", "one", "STREAMS", key, ">")
        return self._change(key, {"key": key, "group_name": "workers", "entry_ids": ["1-1"]})

    def _key(self, command: str, *values: str) -> str:
        key = self.fresh("key")
        self.ask(command, key, *values)
        return key

    def _stream(self) -> str:
        key = self.fresh("key")
        for number in "1234":
            self.ask("XADD", key, f"1-{number}", "job", number)
        self.ask("XGROUP", "CREATE", key, "workers", "0")
        return key

    def _change(self, key: str, arguments: dict[str, Any]) -> Case:
        """A case whose effect is any change to what the key holds."""

        def digest() -> str:
            return self.ask(
                "EVAL", "return redis.sha1hex(redis.call('DUMP', KEYS[1]) or '')", "1", key
            )

        before = digest()
        return Case(arguments, lambda: int(digest() != before))

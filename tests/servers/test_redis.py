from benchmarks.servers.pairs.redis import Redis
from benchmarks.servers.trials import Fault
from tests.servers.stories import (
    ALWAYS_SETTLED,
    EXECUTED,
    FAILED,
    NO_LOOKUP,
    NOT_EXECUTED,
    ONLY_FOUND,
    UNCONFIRMED,
    UNLESS_IT_HELD_BEFORE,
    Story,
    answered,
    each_tool,
    reply_lost,
    request_lost,
    suite,
    under,
)

AWKWARD = 'Error: it\'s "ü" 🖨\\\r\n timeout '
MANY = [str(number) for number in range(250)]
FOUND_OR_ALREADY_GONE = (EXECUTED, UNCONFIRMED, NOT_EXECUTED)


def ask(command, *values):
    """Someone else runs a command on the call's key."""

    def run(redis, arguments):
        redis.ask(command, arguments.get("name") or arguments["key"], *values)

    return run


def scores(redis, arguments):
    redis.ask("ZADD", arguments["key"], *(word for number in MANY for word in ("0", number)))


STORIES = {
    **each_tool(
        {
            **dict.fromkeys(("rpush", "lpush", "zadd", "xadd"), ONLY_FOUND),
            **dict.fromkeys(("set", "expire", "hset", "set_vector_in_hash"), UNLESS_IT_HELD_BEFORE),
            **dict.fromkeys(("lrem", "rename", "zrem", "xdel"), ALWAYS_SETTLED),
            **dict.fromkeys(("delete", "hdel"), FOUND_OR_ALREADY_GONE),
            **dict.fromkeys(("lpop", "rpop", "sadd", "srem", "publish"), NO_LOOKUP),
            **dict.fromkeys(("xgroup_create", "xgroup_destroy", "xreadgroup", "xack"), NO_LOOKUP),
        }
    ),
    **under(
        "rpush",
        {
            Fault.BACKEND_REQUEST_LOST: EXECUTED,
            Fault.BACKEND_REPLY_LOST: EXECUTED,
            Fault.STOP: EXECUTED,
            Fault.KILL: EXECUTED,
        },
    ),
    "a rename that is refused when the server resends it": Story(
        "rename", Fault.BACKEND_REPLY_LOST, EXECUTED
    ),
    "a group that exists when the server resends it": Story(
        "xgroup_create", Fault.BACKEND_REPLY_LOST, UNCONFIRMED
    ),
    "awkward text in a list": reply_lost("rpush", EXECUTED, {"value": AWKWARD}),
    "a number in a list": reply_lost("lpush", EXECUTED, {"value": 17}),
    "a long list that ends in a twin": reply_lost(
        "rpush", EXECUTED, before=ask("RPUSH", *MANY, "job")
    ),
    "a twin is pulled into view": request_lost(
        "rpush",
        UNCONFIRMED,
        before=ask("RPUSH", "job", *MANY[:98], "job", "last"),
        meanwhile=ask("RPOP"),
    ),
    "a consumer takes ours": reply_lost("rpush", UNCONFIRMED, meanwhile=ask("RPOP")),
    "one of several is removed": reply_lost("lrem", UNCONFIRMED, before=ask("RPUSH", "a", "a")),
    "awkward text in a key": reply_lost("set", EXECUTED, {"value": AWKWARD}),
    "an object, which the server rewrites": reply_lost("set", EXECUTED, {"value": '{"a":[1,"ü"]}'}),
    "a value that is changed later": reply_lost("set", UNCONFIRMED, meanwhile=ask("SET", "newer")),
    "a value that may have expired": request_lost("set", UNCONFIRMED, {"expiration": 600}),
    "an empty field, which reads as missing": reply_lost(
        "hset", UNCONFIRMED, {"key": "size", "value": ""}
    ),
    "a key that expires by itself": request_lost(
        "delete", UNCONFIRMED, before=ask("EXPIRE", "600"), meanwhile=ask("PEXPIREAT", "1")
    ),
    "awkward text in a sorted set": reply_lost("zadd", EXECUTED, {"member": AWKWARD, "score": 0.1}),
    "a member beyond the read": reply_lost("zrem", UNCONFIRMED, before=scores),
    "awkward fields": reply_lost("xadd", EXECUTED, {"fields": {"n": 5, "text": AWKWARD}}),
    "a popped value that begins with Error": answered(
        "rpop", EXECUTED, before=ask("RPUSH", "Error 111 connecting: timeout")
    ),
    "a key of another type": answered("zadd", FAILED, before=ask("SET", "text")),
    "a missing key to expire": answered("expire", FAILED, {"name": "missing"}),
    "a missing key to rename": answered("rename", FAILED, {"old_key": "missing"}),
    "an argument of the wrong type": answered("expire", FAILED, {"expire_seconds": "timeout"}),
}

TestRedis = suite(Redis, STORIES)

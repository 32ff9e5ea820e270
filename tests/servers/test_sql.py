from benchmarks.servers.pairs.sql import Fenced, Postgres, Sqlite
from benchmarks.servers.trials import Fault
from tests.servers.stories import (
    ALWAYS_SETTLED,
    EXECUTED,
    FAILED,
    NO_LOOKUP,
    NOT_EXECUTED,
    UNCONFIRMED,
    answered,
    each_tool,
    reply_lost,
    request_lost,
    suite,
    under,
)


def rewritten(argument, form):
    """Puts the case's own SQL into `form`."""

    def rewrite(_, arguments):
        arguments[argument] = form(arguments[argument])

    return rewrite


def query(form):
    return rewritten("query", form)


def sql(form):
    return rewritten("sql", form)


def same_name_other_columns(sqlite, arguments):
    sqlite.ask(arguments["query"].replace("id INTEGER", "other TEXT"))


SQLITE = {
    **each_tool({"write_query": NO_LOOKUP, "create_table": ALWAYS_SETTLED}),
    **under("create_table", {Fault.STOP: EXECUTED, Fault.KILL: EXECUTED}),
    "a quoted name": reply_lost(
        "create_table",
        EXECUTED,
        before=query(lambda text: ' create table if not exists "{2}"\n(a);'.format(*text.split())),
    ),
    "a table from a SELECT": reply_lost(
        "create_table",
        EXECUTED,
        before=query(lambda text: "CREATE TABLE {2} AS SELECT 1".format(*text.split())),
    ),
    "a name with its schema": reply_lost(
        "create_table",
        UNCONFIRMED,
        before=query(lambda text: text.replace("table_", "main.table_")),
    ),
    "another table of that name": request_lost(
        "create_table", UNCONFIRMED, meanwhile=same_name_other_columns
    ),
    "a table is dropped": reply_lost("write_query", EXECUTED, case=Sqlite.drop_table),
    "an error with no isError": answered("write_query", FAILED, {"query": "DELETE FROM timeout"}),
    "a REPLACE, which is never committed": answered(
        "write_query", FAILED, before=query(lambda text: text.replace("INSERT", "REPLACE"))
    ),
    "an INSERT after a comment": answered(
        "write_query", UNCONFIRMED, before=query("-- an order\n{}".format)
    ),
}

ERRORS = {
    "a refusal that quotes a name": answered("execute_sql", FAILED, {"sql": "DELETE FROM timeout"}),
    "an error after the call's own COMMIT": answered(
        "execute_sql", UNCONFIRMED, before=sql("{}; COMMIT; DELETE FROM missing".format)
    ),
}
ELSEWHERE = (Fault.BACKEND_REPLY_LOST, Fault.STOP, Fault.KILL)

POSTGRES = {
    **each_tool({"execute_sql": NO_LOOKUP}),
    **under("execute_sql", dict.fromkeys(ELSEWHERE, UNCONFIRMED)),
    **ERRORS,
}

FENCED = {
    **each_tool({"execute_sql": ALWAYS_SETTLED}),
    **under("execute_sql", dict.fromkeys(ELSEWHERE, EXECUTED)),
    **under("execute_sql", {Fault.BACKEND_REQUEST_LOST: NOT_EXECUTED}),
    **ERRORS,
    "SQL that rolls back the key is not fenced": reply_lost(
        "execute_sql",
        UNCONFIRMED,
        before=sql("DELETE FROM orders WHERE false; ROLLBACK; {}".format),
    ),
}

TestSqlite = suite(Sqlite, SQLITE)
TestPostgres = suite(Postgres, POSTGRES)
TestFenced = suite(Fenced, FENCED)

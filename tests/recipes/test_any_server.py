"""How replies are read on a server with no recipe. The wordings and their labels are a model's."""

import json

import pytest

from counterfoil.recipes import any_server
from counterfoil.recipes.answers import ServerReply

DOUBTS = r"""
The ticket API answered 504 Gateway Timeout
MCP error -32602: Output validation error: 'id' is a required property
MCP error -32602: Invalid structured content for tool create: Expected number
Tool create has an output schema but did not return structured content
MCP error -32001: Request timed out
Server disconnected without sending a response.
fetch failed
TypeError: Failed to fetch
socket hang up
read ECONNRESET
write EPIPE
connect ETIMEDOUT 10.0.0.1:443
AxiosError: timeout of 5000ms exceeded
Request failed with status code 503
UND_ERR_SOCKET: other side closed
The operation was aborted
httpx.ReadTimeout
httpx.ReadError
httpx.RemoteProtocolError: peer closed connection without sending complete message body
('Connection aborted.', RemoteDisconnected('Remote end closed connection without response'))
HTTPSConnectionPool(host='a', port=443): Max retries exceeded with url: /
500 Server Error: Internal Server Error for url: https://a/b
Server error '502 Bad Gateway' for url 'https://a'
[Errno 32] Broken pipe
[Errno 111] Connection refused
[WinError 10054] An existing connection was forcibly closed by the remote host
ConnectionResetError
TimeoutError
IncompleteRead(0 bytes read, 5 more expected)
ServerDisconnectedError
SSL: UNEXPECTED_EOF_WHILE_READING
Expecting value: line 1 column 1 (char 0)
Unexpected end of JSON input
Unexpected token '<', "<!DOCTYPE "... is not valid JSON
server closed the connection unexpectedly
FATAL: terminating connection due to administrator command
Connection terminated unexpectedly
(2013, 'Lost connection to MySQL server during query')
MySQL server has gone away
Communications link failure
driver: bad connection
invalid connection
ORA-03113: end-of-file on communication channel
Error while reading from 127.0.0.1:6379 : (104, 'Connection reset by peer')
MongoNetworkError: connection 4 to db:27017 closed
Post "https://a/b": EOF
context deadline exceeded
dial tcp 10.0.0.1:443: i/o timeout
http2: server sent GOAWAY and closed the connection
rpc error: code = Unavailable desc = transport is closing
14 UNAVAILABLE: read failed
DEADLINE_EXCEEDED
upstream connect error or disconnect/reset before headers
error sending request for url (https://a): connection closed before message completed
java.net.SocketTimeoutException: Read timed out
NoHttpResponseException: a:443 failed to respond
The request was canceled due to the configured HttpClient.Timeout
net::ERR_CONNECTION_RESET
curl: (52) Empty reply from server
HTTP 500
HTTP/1.1 503
API error (502)
GitHub returned a 500
status_code: 529, overloaded
Error 524: A timeout occurred
[POST /repos/a/b/issues] 504:
<HttpError 503 when requesting https://a returned "Backend Error">
Service Unavailable
ServiceUnavailableException
Internal error
The backend did not answer in 30 s
No response from the upstream server
The write may have succeeded
Network is unreachable
The request took too long; the ticket may already exist
Invalid response from the API
Could not reach the ticket service
Lost contact with the database
Time limit exceeded after 30s
Tool execution exceeded 30000ms
The backend went away before it answered
The HTTP request failed with 599
Ticket API: 503
No route to host
"""

REFUSALS = r"""
boom
No such project
Title is required
Permission denied
401 Unauthorized
404 Not Found
HTTP 422: Validation Failed
429 Too Many Requests
Issue 504 not found
No such ticket: 502
Issue #500 is locked
amount must be at most 500
Insufficient funds: the balance is 503
The title is too long (limit 500)
timeout must be positive
Invalid value for 'timeout'
Unknown connection 'prod'
No such network: backend
Payment gateway declined the card
The order was already cancelled
The user cancelled the request
An issue titled 'Connection reset on login' already exists
MCP error -32602: Input validation error: timeout_ms: Expected number
1 validation error for call[create_issue]\nsocket_timeout\n  Unexpected keyword argument
duplicate key value violates unique constraint "t_pkey"
syntax error at or near "FROM"
ENOENT: no such file or directory, open '/a/b'
Port 5000 is in use
The price 1500.00 is wrong
Only 520 items are left
Ticket 500 is closed
Cannot transfer 504 units: only 12 in stock
The connection_id is not valid
No connection named 'prod' is configured
timeout_seconds should be between 1 and 60
line 503: bad indent
Error executing tool create: the repository is archived
"""

ARGUMENTS = {"title": "Connection reset on login", "timeout": -1}


def reading(text, *, is_error, arguments=ARGUMENTS):
    result = {"content": [{"type": "text", "text": text.replace(r"\n", "\n")}], "isError": is_error}
    if not is_error and not any_server.may_report_failure(json.dumps(result).encode()):
        return "succeeded"
    return any_server.read_reply(arguments, ServerReply(result))


def misread(lines, wanted, *, is_error):
    texts = lines.strip().splitlines()
    return [text for text in texts if reading(text, is_error=is_error) != wanted]


def test_an_error_that_leaves_the_effect_open_is_doubt():
    assert misread(DOUBTS, "unknown", is_error=True) == []


def test_a_refusal_is_a_failure():
    assert misread(REFUSALS, "failed", is_error=True) == []


def test_a_bridge_that_gave_up_is_known_by_its_code():
    error = ServerReply({"code": -32001, "message": "No luck"}, rpc_error=True)
    assert any_server.read_reply({}, error) == "unknown"


def test_the_cause_at_the_end_of_a_long_traceback_counts():
    assert reading("  at frame\n" * 9000 + "Error: socket hang up", is_error=True) == "unknown"


def test_a_body_that_says_it_failed_is_no_success():
    failures = """
{"success": false, "error": "no such project"}
{"ok":false,"error":"channel_not_found"}
{"Success": false}
{"isSuccess": false, "message": "no"}
{'success': False, 'error': 'no such project'}
{"error": "no such project"}
{"error": {"code": 404, "message": "Not found"}}
{"errors": [{"message": "Denied"}], "data": null}
{"status": "error", "data": ""}
{"status": "failed", "reason": "locked"}
{"status": "error", "message": "No", "project": "a"}
{"result": {"success": false}}
Error: no such project
ERROR: relation "t" does not exist
Database error: no such table: t
Error pushing value to list 'l': WRONGTYPE
Failed to create the ticket
❌ Failed: no such project
An error occurred while saving
"""
    doubts = """
{"error":"fetch failed"}
{"success": false, "error": "upstream timeout"}
{"ok": false, "status": 502}
Error: Connection closed by server.
"""
    assert misread(failures, "failed", is_error=False) == []
    assert misread(doubts, "unknown", is_error=False) == []


def test_a_success_that_speaks_of_errors_is_a_success():
    successes = """
{"success": true, "error": null}
{"ok": true, "errors": ["one address was skipped"]}
{"error": null, "id": 4}
{"errors": []}
{"id": 7, "status": "failed", "name": "nightly build"}
{"id": 7, "status": "error", "message": "the build that was recorded"}
{"id": 7, "title": "Error: 504 Gateway Timeout"}
{"created": 3, "failed": 0}
{"id": 7, "checks": {"success": false}}
[{"success": false}]
Created issue 7: Error: the build failed to start
Error handling was added to the parser
Error reporting is now on
Failed jobs were requeued
No errors
"""
    assert misread(successes, "succeeded", is_error=False) == []


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ("Error: disk full", {"title": "Error: disk full"}),
        ('{"status": "failed"}', {"status": "failed"}),
    ],
)
def test_what_the_call_itself_wrote_is_no_failure(text, arguments):
    assert reading(text, is_error=False, arguments=arguments) == "succeeded"


def test_tools_that_only_wait_are_known_by_name():
    waits = "wait_for_job waitForJob wait-until-up poll_status sleep browser_wait_for job_wait"
    others = "create_poll poll_vote add_to_waitlist wait_and_deploy watch_repo submit_and_wait"
    assert [name for name in waits.split() if not any_server.only_waits(name)] == []
    assert [name for name in others.split() if any_server.only_waits(name)] == []

from tests.clients.checks import EveryClient
from tests.clients.programs import ClaudeCode


class TestClaudeCode(EveryClient):
    program = ClaudeCode()

from tests.clients.checks import EveryClient
from tests.clients.programs import OpenCode


class TestOpenCode(EveryClient):
    program = OpenCode()

from tests.clients.checks import EveryClient
from tests.clients.programs import CopilotCli


class TestCopilotCli(EveryClient):
    program = CopilotCli()

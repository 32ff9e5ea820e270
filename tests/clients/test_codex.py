from tests.clients.checks import EveryClient
from tests.clients.programs import Codex


class TestCodex(EveryClient):
    program = Codex()

import pytest

pytest.register_assert_rewrite("tests.clients.checks", "tests.clients.shell_checks")

"""The expected lines follow cmd.exe's documented rules. They were not run on Windows."""

import pytest

from counterfoil.wire.batch_files import through_cmd

NPX = r"C:\Program Files\nodejs\npx.CMD"


@pytest.mark.parametrize(
    ("word", "spelt"),
    [
        ("@scope/server@1.2", "@scope/server@1.2"),
        ("https://x.invalid/?a=1&b=2", '"https://x.invalid/?a=1&b=2"'),
        ("server@^2", '"server@^2"'),
        ("", '""'),
        ("C:\\My files\\", '"C:\\My files\\\\"'),
        ('{"a": "\\"}', '"{""a"": ""\\\\""}"'),
        ("%PATH%", '"%%cd:~,%PATH%%cd:~,%"'),
    ],
)
def test_an_argument_stays_one_and_is_no_command(word, spelt):
    assert through_cmd([NPX, word]).endswith(f'cmd.exe" /d /e:on /v:off /s /c ""{NPX}" {spelt}"')


def test_a_line_break_is_refused_for_a_batch_file_alone():
    assert through_cmd(["node.exe", "a\nb"]) is None
    with pytest.raises(ValueError, match="line break"):
        through_cmd([NPX, "a\nb"])

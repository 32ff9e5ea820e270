import json

import pytest


@pytest.fixture
def private_home(tmp_path, monkeypatch):
    """`wrap --undo` would remove the hooks of the person who runs the tests."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file under a fresh working directory: bytes or text as they are, else as JSON."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=2)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write

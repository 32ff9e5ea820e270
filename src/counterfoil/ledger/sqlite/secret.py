"""The secret that keeps redacted values from being guessed from a ledger's digests."""

import os
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile


def read_secret(ledger: Path, *, create: bool) -> bytes | None:
    """It lies beside the ledger, where all who share that can read it. None if that fails."""
    path = ledger.with_name(f"{ledger.name}-secret")
    with suppress(OSError):
        if create and not path.exists():
            with NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(os.urandom(32))
                os.fsync(draft.fileno())
                Path(draft.name).chmod(ledger.stat().st_mode & 0o777)
                with suppress(FileExistsError):  # Of two processes, the first one's counts.
                    os.link(draft.name, path)
        return path.read_bytes()
    return None

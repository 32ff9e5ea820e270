"""Sends logs to stderr, as text or JSON. Stdout belongs to a protocol or to a command's result."""

import json
import logging
import sys
from datetime import UTC, datetime

from counterfoil.cli.inert import inert

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("text", "json")


class _TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        time = self.formatTime(record, "%H:%M:%S")
        message = inert(record.message, keep_lines=True).replace("\n", "\n    ")
        return f"{time} counterfoil {record.levelname.lower()}: {message}"


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure_logging(level: str = "info", log_format: str = "text") -> None:
    """Set up logging for this process. Libraries stay at `warning`: lower, they log headers."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    ours = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(ours, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("counterfoil").setLevel(ours)

"""Logs as one JSON object a line, with every secret struck out."""

import logging
import re
from collections.abc import Iterable
from datetime import UTC, datetime

import orjson

_PASSWORD = re.compile(r"(://[^:/\s]*:)\S+(?=@)|(password=)[^&\s]+")


class JsonFormatter(logging.Formatter):
    def __init__(self, secrets: Iterable[str | None]) -> None:
        super().__init__()
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        message = _PASSWORD.sub(r"\1\2***", super().format(record))
        for secret in self._secrets:
            message = message.replace(secret, "***")
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message.encode(errors="replace").decode(),
        }
        return orjson.dumps(line, option=orjson.OPT_UTC_Z).decode()


def configure(secrets: Iterable[str | None] = ()) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(secrets))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("barcast").setLevel(logging.INFO)
    logging.captureWarnings(True)

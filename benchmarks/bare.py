"""The bare route: FastAPI parses one bar and makes one fsynced SQLite commit. It takes `barcast serve`'s options."""

import argparse
import sqlite3
from datetime import datetime
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel


class Bar(BaseModel):
    time: datetime
    open: float
    high: float
    low: float
    close: float
    volume: float | None = None


def create_app(folder: Path) -> FastAPI:
    folder.mkdir(parents=True, exist_ok=True)
    app, database = FastAPI(), sqlite3.connect(folder / "bare.sqlite", isolation_level=None)
    database.executescript(
        """PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
           CREATE TABLE IF NOT EXISTS bars (symbol, time, open, high, low, close, volume)"""
    )

    @app.post("/v1/streams/{symbol}/1m/bars")
    async def post_bar(symbol: str, bar: Bar) -> dict[str, int]:
        row = symbol, bar.time.timestamp(), bar.open, bar.high, bar.low, bar.close, bar.volume
        database.execute("INSERT INTO bars VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        return {"added": 1}

    @app.get("/health/ready")
    async def ready() -> None:
        return None

    return app


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    parser.add_argument("--data-dir", type=Path)
    options, _ = parser.parse_known_args()
    quiet = {"access_log": False, "proxy_headers": False, "server_header": False, "log_level": "warning"}
    uvicorn.run(create_app(options.data_dir), port=options.port, timeout_keep_alive=600, **quiet)

"""How a server is set up, and the limits that it keeps."""

from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
MAX_BODY = 512 * MIB  # a request with bars
MAX_BODIES = 2 * MAX_BODY  # all such requests in memory together
MAX_OTHER_BODY = MIB
MAX_OTHER_VALUES = 20_000  # in such a body. Validation takes a kilobyte for each that is wrong
MAX_MESSAGE = 16 * MIB  # on the WebSocket
MAX_JSON_BARS = 1_000_000
MAX_NAMELESS = 1000  # items of a list that name no stream
MAX_SURPLUS = 200_000  # streams in one request that a full server has no room for
MAX_EACH = 200_000  # forecasts in one reply to ?each=true
RECENT_BARS = 100  # of a stream, which the feed key may correct
MAX_ROWS = 100_000  # bars or forecasts in one read


@dataclass(frozen=True)
class Config:
    host: str = "127.0.0.1"
    port: int = 8000
    data_dir: Path = Path("barcast-data")
    database: str | None = None
    snapshot: Path | None = None
    device: str = "auto"
    train_device: str = "auto"
    api_key: str | None = None
    feed_key: str | None = None
    stream_memory_mb: int = 1280
    max_streams: int = 50_000
    max_requests: int = 2048
    retain_bars: int | None = None
    retrain_every: int | None = None
    retrain_on_drift: bool = False
    jobs: bool = True  # whether this node runs training jobs

    @property
    def location(self) -> Path | str:
        """What `open_database` takes."""
        return self.database or self.data_dir / "barcast.sqlite"

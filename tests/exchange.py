"""Stand-ins for seven exchanges on loopback, each of which pages its candles in its own way."""

import json
import math
import threading
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import ccxt
import numpy as np

from barcast.model.bars.series import iso

MARKETS = {
    f"{base}/USDT": {
        **{"id": f"{base}USDT", "symbol": f"{base}/USDT", "base": base, "quote": "USDT", "baseId": base},
        **{"quoteId": "USDT", "type": "spot", "spot": True, "active": True, "precision": {}, "info": {}},
        **dict.fromkeys(["margin", "swap", "future", "option", "contract"], False),
    }
    for base in ("BTC", "ETH")
}


def candle(opened, finished=True):
    """The open, high, low, close and volume of the bar that opens at this second."""
    first, close = (round(100 + math.sin(at), 4) for at in (opened, opened + (1 if finished else 0.5)))
    return first, 102.0, 98.0, close, 5.0


class Refusal(Exception):
    """Holds the body of a 400."""


def binance(exchange, query):
    """The oldest after a time. It is the only one with months and a ticker."""
    if "interval" not in query:
        return {"symbol": query["symbol"], "bidPrice": "99.75", "askPrice": "100.25"}
    if query["interval"] == "1M":
        months = (
            np.arange("2020-01", np.datetime64("today", "M") + np.timedelta64(1, "M"), dtype="M8[M]")
            .astype("M8[s]")
            .astype(int)
        )
        return [[at * 1000, *map(str, candle(at))] for at in months.tolist() if at * 1000 >= int(query["startTime"])]
    bars = exchange.bars(ccxt.Exchange.parse_timeframe(query["interval"]), int(query["startTime"]) / 1000)
    return [[at * 1000, *map(str, values)] for at, *values in bars[: min(int(query["limit"]), exchange.limit)]]


def upbit(exchange, query):
    """The newest before a time, however far back they lie."""
    end = datetime.fromisoformat(query["to"]).timestamp()
    names = "opening_price", "high_price", "low_price", "trade_price", "candle_acc_trade_volume"
    return [
        {"candle_date_time_utc": iso(at)[:-1], **dict(zip(names, values, strict=True))}
        for at, *values in exchange.bars(3600, end - 1000 * 3600, end - 1)[::-1][
            : min(int(query["count"]), exchange.limit)
        ]
    ]


def okx(exchange, query):
    """The newest between two times."""
    bars = exchange.bars(3600, (int(query["before"]) + 1) / 1000, (int(query["after"]) - 1) / 1000)[::-1]
    rows = [[str(at * 1000), *map(str, values)] for at, *values in bars[: min(int(query["limit"]), exchange.limit)]]
    return {"code": "0", "data": rows}


def kraken(exchange, query):
    """Only the newest 720 there are, whatever is asked."""
    bars = exchange.bars(3600, int(query["since"]) + 1)[-exchange.limit :]
    return {"error": [], "result": {query["pair"]: [[at, *map(str, each[:4]), "0", each[4]] for at, *each in bars]}}


def coinbase(exchange, query):
    """All of a window, and an error for one that is too long."""
    if int(query["end"]) - int(query["start"]) > 350 * 3600:
        raise Refusal({"error": "INVALID_ARGUMENT", "message": "number of candles requested should be less than 350"})
    names = "start", "open", "high", "low", "close", "volume"
    bars = exchange.bars(3600, int(query["start"]), int(query["end"]))[::-1]
    return {"candles": [dict(zip(names, map(str, bar), strict=True)) for bar in bars]}


def kucoin(exchange, query):
    """The newest of a window."""
    bars = exchange.bars(3600, int(query["startAt"]), int(query["endAt"]) - 1)[::-1][: exchange.limit]
    rows = [(at, first, close, high, low, volume) for at, first, high, low, close, volume in bars]
    return {"code": "200000", "data": [list(map(str, row)) for row in rows]}


def gate(exchange, query):
    """All of a window, and an error for one that is too old: here 2,000 bars, for the real 10,000."""
    if int(query["from"]) < time.time() - 2000 * 3600:
        raise Refusal({"label": "INVALID_PARAM_VALUE", "message": "Candlestick too long ago."})
    bars = exchange.bars(3600, int(query["from"]), int(query["to"]))
    return [list(map(str, (at, 0, close, high, low, first, volume))) for at, first, high, low, close, volume in bars]


PAGING = {
    page.__name__: (page, limit)
    for page, limit in {
        binance: 1000,
        upbit: 200,
        okx: 300,
        kraken: 720,
        coinbase: 300,
        kucoin: 1500,
        gate: 1000,
    }.items()
}


def everywhere(urls, address):
    return {name: everywhere(url, address) for name, url in urls.items()} if isinstance(urls, dict) else address


class Exchange(ThreadingHTTPServer):
    """Set `down` to have it answer 503. It has no bars before `listed`, nor at the `missing` times."""

    def __init__(self, name="binance"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.name, (self.page, self.limit) = name, PAGING[name]
        self.down, self.refused, self.requests, self.listed, self.missing = False, 0, 0, 0, set()
        # Every one of ccxt's addresses is replaced, so that nothing can reach the real exchange.
        urls = everywhere(getattr(ccxt, name)().urls["api"], f"http://127.0.0.1:{self.server_port}")
        self.config = {"urls": {"api": urls}, "markets": MARKETS, "enableRateLimit": False}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def bars(self, step, start, end=math.inf):
        now = time.time()
        times = range(math.ceil(max(start, self.listed) / step) * step, int(min(end, now)) + 1, step)
        return [(at, *candle(at, at + step <= now)) for at in times if at not in self.missing]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        exchange, url = self.server, urlsplit(self.path)
        if exchange.down:
            exchange.refused += 1
            return self.send_error(503)
        exchange.requests += 1
        try:
            status, reply = 200, exchange.page(exchange, dict(parse_qsl(url.query)))
        except Refusal as refusal:
            status, reply = 400, refusal.args[0]
        self.send_response(status)
        self.end_headers()
        return self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass

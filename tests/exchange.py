"""A stand-in for Binance's spot market on loopback, with the two routes that ccxt needs for bars."""

import json
import math
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import ccxt

MARKETS = [
    {
        "symbol": f"{base}USDT",
        "status": "TRADING",
        "baseAsset": base,
        "quoteAsset": "USDT",
        "isSpotTradingAllowed": True,
        "filters": [
            {"filterType": "PRICE_FILTER", "minPrice": "1e-8", "maxPrice": "1e7", "tickSize": "0.00000001"},
            {"filterType": "LOT_SIZE", "minQty": "1e-8", "maxQty": "1e9", "stepSize": "0.00000001"},
        ],
    }
    for base in ("BTC", "ETH")
]


def candle(opened, finished=True):
    """The open, high, low, close and volume of the bar that opens at this second."""
    first, close = (round(100 + math.sin(at), 4) for at in (opened, opened + (1 if finished else 0.5)))
    return first, 102.0, 98.0, close, 5.0


class Exchange(ThreadingHTTPServer):
    """Set `down` to have it answer 503. It serves at most 100 bars a page, and none before `listed`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.down, self.refused, self.listed = False, 0, 0
        address = f"http://127.0.0.1:{self.server_port}"
        # Every one of ccxt's addresses is replaced, so that nothing can reach the real exchange.
        self.config = {
            "urls": {"api": dict.fromkeys(ccxt.binance().urls["api"], address)},
            "options": {"fetchMarkets": {"types": ["spot"]}},
            "enableRateLimit": False,
        }
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def klines(self, query):
        step, now = ccxt.Exchange.parse_timeframe(query["interval"]), time.time()
        start = math.ceil(int(query["startTime"]) / 1000 / step) * step
        times = range(start, min(start + 100 * step, int(now) + 1), step)
        return [[at * 1000, *map(str, candle(at, at + step <= now))] for at in times if at >= self.listed]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        exchange, url = self.server, urlsplit(self.path)
        if exchange.down:
            exchange.refused += 1
            return self.send_error(503)
        reply = exchange.klines(dict(parse_qsl(url.query))) if url.path == "/klines" else {"symbols": MARKETS}
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass

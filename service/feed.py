"""From an exchange, through ccxt, to a server.

The feed keeps no place of its own. Each round asks the server where a stream ends and the exchange for what came
after, so starting, following and recovering from an outage of either side are all the same step.
"""

import bisect
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import ccxt
import numpy as np

from barcast.client import Bar, Client, ClientError, Posted, Refused
from barcast.client.types import Options
from barcast.model.bars.clock import parse_time
from barcast.model.bars.series import MONTH, iso, timeframe_name
from barcast.model.bars.stamps import closing_times
from barcast.model.errors import BarcastError

SHORTEST_PAGE, LONGEST_PAGE = 100, 1000  # bars; the first also serves where ccxt does not know an exchange's limit
POST_BARS = 50_000
SETTLE_SECONDS = 15  # after which a bar is final, even if a quiet market has not begun the next
QUOTE_SECONDS = 60  # after a bar's close, for which the spread of the moment stands for that bar's
FIRST_PAUSE, LONGEST_PAUSE = 0.5, 60

type Candles = dict[int, list[Any]]  # ccxt's rows, by the second at which they open


class Source:
    """One exchange's closed bars at one timeframe."""

    def __init__(self, name: str, config: dict[str, Any], timeframe: int) -> None:
        if name not in ccxt.exchanges:
            raise BarcastError("unknown_exchange", f"ccxt has no exchange {name!r}. Its names are like `kraken`.")
        self.exchange, self.timeframe = getattr(ccxt, name)(config), timeframe
        offered = (self.exchange.timeframes or {}) if self.exchange.has.get("fetchOHLCV") else {}
        matching = [each for each in offered if self._seconds(each) == timeframe]
        if not matching:
            raise BarcastError(
                "invalid_timeframe",
                f"{name} has no {timeframe_name(timeframe)} bars. It offers: {', '.join(offered) or 'none'}.",
            )
        self._spelling = matching[0]
        self._page_sizes: dict[str, int] = {}

    def _seconds(self, spelling: str) -> int:
        """ccxt takes a month for 30 days."""
        return int(spelling[:-1]) * MONTH if spelling.endswith("M") else int(self.exchange.parse_timeframe(spelling))

    def end_of(self, opened: int) -> int:
        return int(closing_times(np.array(opened), self.timeframe))

    def spread(self, symbol: str) -> float | None:
        """The ask less the bid just now, if the exchange says. Candles have none."""
        try:
            ticker = self.exchange.fetch_ticker(symbol)
        except ccxt.BaseError:
            return None  # the bar is worth more than its spread
        bid, ask = ticker.get("bid"), ticker.get("ask")
        return float(ask - bid) if bid and ask and ask >= bid else None

    def closed_bars(self, symbol: str, since: int) -> list[Bar]:
        """The bars that opened at `since` or later, oldest first. One is closed once the next has begun."""
        now = time.time()  # taken first: a bar may end while the pages are being fetched
        try:
            rows = self._rows(symbol, since, now)
        except ccxt.BadRequest as error:
            # Some exchanges, such as Gate, refuse a request for bars older than those that they keep.
            starts = range(since, int(now), SHORTEST_PAGE * self.timeframe)
            first = bisect.bisect_left(starts, True, key=lambda start: self._accepts(symbol, start))
            if isinstance(error, ccxt.BadSymbol) or first in (0, len(starts)):
                raise
            rows = self._rows(symbol, starts[first], now)
        ordered = sorted(rows.items())
        ended = [(opened, row) for opened, row in ordered if self.end_of(opened) <= now]
        if ended and len(ended) == len(ordered) and self.end_of(ended[-1][0]) + SETTLE_SECONDS > now:
            ended.pop()
        return [
            Bar(time=opened, open=row[1], high=row[2], low=row[3], close=row[4], volume=row[5], closed=True)
            for opened, row in ended
        ]

    def _rows(self, symbol: str, since: int, now: float) -> Candles:
        rows: Candles = {}
        while since <= now:
            rows.update(page := self._page(symbol, since))
            # Some exchanges answer for a window of time, which is empty before a listing or during a halt.
            since = self.end_of(max(page)) if page else since + SHORTEST_PAGE * self.timeframe
        return rows

    def _page(self, symbol: str, since: int) -> Candles:
        """Asked for more bars than its limit, an exchange may give the newest of them, and so skip the others."""
        if symbol not in self._page_sizes:
            self.exchange.load_markets()
            limit = self.exchange.feature_value(symbol, "fetchOHLCV", "limit") or SHORTEST_PAGE
            self._page_sizes[symbol] = min(limit, LONGEST_PAGE)
        page = self._fetch(symbol, since, self._page_sizes[symbol])
        if SHORTEST_PAGE <= len(page) < self._page_sizes[symbol] and min(page) >= since + self.timeframe:
            earlier = self._fetch(symbol, since, len(page))
            if earlier and min(earlier) < min(page):  # the limit is lower than ccxt says
                self._page_sizes[symbol] = len(page)
                return earlier
        return page

    def _fetch(self, symbol: str, since: int, limit: int) -> Candles:
        page = self.exchange.fetch_ohlcv(symbol, self._spelling, since=since * 1000, limit=limit)
        return {row[0] // 1000: row for row in page if row[0] // 1000 >= since}

    def _accepts(self, symbol: str, since: int) -> bool:
        try:
            self._fetch(symbol, since, SHORTEST_PAGE)
        except ccxt.BadRequest:
            return False
        return True


class Feed:
    def __init__(
        self,
        source: Source,
        client: Client,
        options: Options,
        *,
        backfill: int,
        prefix: str,
        say: Callable[[str], None],
    ) -> None:
        self._source, self._client, self._backfill, self._prefix, self._say = source, client, backfill, prefix, say
        self._options: Options = {**options, "stamped_at": "open", "skip_invalid": True, "check_spacing": False}
        self._timeframe = timeframe_name(source.timeframe)
        self._backfilled: set[str] = set()
        self._spreads: dict[str, tuple[int, float]] = {}  # the last that was sent, and its bar's time

    def run(self, symbols: Sequence[str], *, once: bool) -> None:
        """Catches each symbol up whenever its next bar is due. Only a mistake that waiting cannot mend ends it."""
        due, pauses = dict.fromkeys(symbols, 0.0), dict.fromkeys(symbols, FIRST_PAUSE)
        while due:
            symbol = min(due, key=due.__getitem__)
            time.sleep(max(0.0, due[symbol] - time.time()))
            try:
                newest = self._catch_up(symbol)
            except (ccxt.BaseError, ClientError) as error:
                problem = f"{symbol}: {' '.join(str(error).split())[:300]}"
                if once or _is_lasting(error):
                    raise BarcastError("feed_failed", problem) from error
                self._say(f"{problem} Trying again in {pauses[symbol]:g} s.")
                newest = 0
            next_close = self._source.end_of(self._source.end_of(newest)) + FIRST_PAUSE
            if once:
                del due[symbol]
            elif next_close > time.time():
                due[symbol], pauses[symbol] = next_close, FIRST_PAUSE
            else:
                due[symbol] = time.time() + pauses[symbol]
                pauses[symbol] = min(2 * pauses[symbol], LONGEST_PAUSE, 2 * self._source.timeframe)

    def _catch_up(self, symbol: str) -> int:
        """Posts what the server lacks, and gives the time of its newest closed bar."""
        name = self._prefix + symbol
        stored, count = self._stored(name)
        since = max(int(time.time()) - (self._backfill + 1) * self._source.timeframe, 0)
        backfills = stored is None or (symbol not in self._backfilled and count < self._backfill)
        if stored is not None:
            # The newest bar is fetched again, in case the exchange has corrected it.
            since = min(stored, since) if backfills else stored
        bars = self._source.closed_bars(symbol, since)
        times = [parse_time(str(bar["time"]))[0] for bar in bars]
        self._add_spreads(symbol, bars, times, stored)
        for start in range(0, len(bars), POST_BARS):
            self._report(
                name, self._client.post(name, self._timeframe, bars[start : start + POST_BARS], **self._options)
            )
        if backfills and symbol not in self._backfilled:
            self._report_short_backfill(name, times, since)
        self._backfilled.add(symbol)
        self._report_holes(name, [stored, *times] if stored and times and stored < times[0] else times)
        return max([stored or 0, *times[-1:]])

    def _add_spreads(self, symbol: str, bars: list[Bar], times: list[int], stored: int | None) -> None:
        """A bar that has just closed gets the spread that an entry would cross now. One sent again keeps its own."""
        if not bars:
            return
        quoted, earlier = self._spreads.get(symbol, (None, 0))
        if times[0] == quoted:
            bars[0]["spread"] = earlier
        is_fresh = times[-1] != stored and time.time() - self._source.end_of(times[-1]) < QUOTE_SECONDS
        if is_fresh and (spread := self._source.spread(symbol)) is not None:
            bars[-1]["spread"], self._spreads[symbol] = spread, (times[-1], spread)

    def _report_short_backfill(self, name: str, times: list[int], since: int) -> None:
        if len(times) < self._backfill and not (times and times[0] <= since + self._source.timeframe):
            cause = f"The exchange gives none before {iso(times[0])}." if times else "The exchange gave none."
            self._say(f"{name}/{self._timeframe}: backfilled {len(times):,} of {self._backfill:,} bars. {cause}")

    def _report_holes(self, name: str, times: list[int]) -> None:
        step = self._source.timeframe
        holes = [(round((end - start) / step) - 1, start, end) for start, end in pairwise(times)]
        if holes := [hole for hole in holes if hole[0] > 0]:
            _, start, end = max(holes)
            self._say(
                f"{name}/{self._timeframe}: the exchange lacks {sum(hole[0] for hole in holes):,} bars, in "
                + (f"{len(holes):,} holes. The longest is" if len(holes) > 1 else "a hole")
                + f" between {iso(start)} and {iso(end)}."
            )

    def _stored(self, name: str) -> tuple[int | None, int]:
        """The time of the stream's newest closed bar, and how many bars it has had."""
        try:
            stream = self._client.stream(name, self._timeframe)
        except Refused as error:
            if error.status == 404:
                return None, 0
            raise
        return parse_time(stream["forecast"]["time"])[0] if stream["forecast"] else None, stream["bars"]

    def _report(self, name: str, reply: Posted) -> None:
        for problem in reply.get("problems", ()):
            self._say(f"{name}/{self._timeframe}: skipped. {problem}")
        if (forecast := reply["forecast"]) and reply["added"] + reply["revised"]:
            signal = forecast["signal"]
            self._say(
                f"{name}/{self._timeframe} {forecast['time']} close {forecast['close']}: {signal['action']}, "
                f"edge {signal['edge_bps']:.1f} bps ({reply['added']:,} added, {reply['revised']:,} revised)"
            )


def _is_lasting(error: Exception) -> bool:
    if isinstance(error, Refused):
        return error.status in (401, 403) or error.code == "invalid_symbol"
    return isinstance(error, ccxt.BadSymbol | ccxt.AuthenticationError | ccxt.NotSupported | ccxt.ArgumentsRequired)

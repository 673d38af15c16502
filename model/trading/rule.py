"""The one trade rule, for backtests and scorecards alike.

There is at most one position. A signal is known at its bar's close and filled at the next open. The position is left at
the stop or the target, or else at the open after an opposite signal or after its `horizon` bars have closed.
"""

from typing import get_args

import numpy as np
from numpy.typing import NDArray

from barcast.model.bars.false_moves import FalseMoves
from barcast.model.bars.validation import Indices
from barcast.model.evaluation.outcomes import Reals, chunks
from barcast.model.evaluation.results import Reason
from barcast.model.forecast import signal
from barcast.model.forecast.record import Forecasts

REASONS: tuple[Reason, ...] = get_args(Reason)
STOP, TARGET, SIGNAL, HORIZON, END = range(len(REASONS))
AFTER_A_CLOSE = SIGNAL, HORIZON  # the exits that are decided before their bar opens
BPS = 1e-4

TRADE = np.dtype(
    [
        ("forecast", "i8"),  # the index of the forecast that opened it
        ("entry", "i8"),  # indices of bars
        ("exit", "i8"),
        ("entry_time", "i8"),
        ("exit_time", "i8"),
        ("entry_price", "f8"),
        ("exit_price", "f8"),
        ("size", "f8"),  # the share of capital put in, at the entry
        ("cost", "f8"),  # round trip, as a share of what is put in
        ("side", "i1"),
        ("reason", "i1"),
        ("at_open", "?"),  # it left at its exit bar's open, and so did not hold that bar
        ("jump", "?"),  # it spans a split
    ]
)
type Trades = NDArray[np.void]

LARGEST_MOVE = 1e6  # keeps sums finite whatever the prices


def trade(moves: FalseMoves, forecasts: Forecasts, at: Indices) -> Trades:
    """The trades of forecasts that were made at the bars `at`. Any other bar is a hold, as is one with a false move."""
    bars, true = moves.bars, ~moves.mask[at]
    sides = np.zeros(len(bars), np.int8)
    sides[at] = forecasts["side"] * true
    signals = np.flatnonzero((sides[at] != 0) & (at < moves.last[at]))

    # First what every signal would do if it were taken, then which of them find the position free.
    trades = np.concatenate([_if_taken(moves, sides, forecasts.take(part), part, at[part]) for part in chunks(signals)])
    trades = trades.take(_taken(trades))

    trades["entry_time"], trades["exit_time"] = bars["time"][trades["entry"]], bars["time"][trades["exit"]]
    # Whether the bars are bids, asks or mids is not known, so either end may be the one that crosses the spread.
    step = _price_steps(moves)[moves.streams.owner[trades["entry"]]]
    spread = np.fmax(np.fmax(bars["spread"][trades["entry"]], bars["spread"][trades["exit"]]), step)
    with np.errstate(over="ignore"):
        trades["cost"] = np.clip(spread / trades["entry_price"], trades["cost"], LARGEST_MOVE)
    splits = np.flatnonzero(moves.splits)
    trades["jump"] = np.searchsorted(splits, trades["exit"], "right") > np.searchsorted(splits, trades["entry"])
    return trades


def bars_held(trades: Trades) -> Indices:
    return np.asarray(trades["exit"] - trades["entry"] + ~trades["at_open"])


def gross(trades: Trades, price: Reals | None = None) -> Reals:
    """Each position's return before costs, at its exit or at `price`."""
    with np.errstate(over="ignore", under="ignore"):
        ratio = (trades["exit_price"] if price is None else price) / trades["entry_price"]
    return np.asarray(trades["side"] * (np.minimum(ratio, LARGEST_MOVE) - 1))


def net(trades: Trades, price: Reals | None = None) -> Reals:
    """Each trade's return on the stream's capital, after costs. No trade loses more than there is."""
    return np.asarray(np.maximum(trades["size"] * (gross(trades, price) - trades["cost"]), -1))


def _price_steps(moves: FalseMoves) -> Reals:
    """Each stream's smallest of many changes of the close. A signal's own estimate lags when the price falls fast."""
    changes = abs(moves.bars["close"] - moves.streams.previous(moves.bars["close"]))
    changed = moves.streams.of(changes > 0)
    return np.where(changed.counts >= 100, changed.reduce(np.minimum, changes[changes > 0]), 0.0)


def _if_taken(moves: FalseMoves, sides: NDArray[np.int8], signals: Forecasts, numbers: Indices, at: Indices) -> Trades:
    """The trade that each signal would open, following all of them together one bar at a time."""
    bars, orders, trades = moves.bars, signal.orders(signals), np.zeros(len(signals), TRADE)
    trades["forecast"], trades["entry"], trades["entry_price"] = numbers, at + 1, bars["open"][at + 1]
    trades["side"], trades["size"], trades["cost"] = signals["side"], orders["size"], signals["cost_bps"] * BPS
    stop, target, horizon = orders["stop_loss"], orders["take_profit"], signals["horizon"]
    running, held = np.flatnonzero(orders["size"]), 0
    while len(running):
        bar, side = trades["entry"][running] + held, trades["side"][running]
        first, close = bars["open"][bar], bars["close"][bar]
        # Some vendors' closes lie outside the high and the low.
        high, low = np.maximum(bars["high"][bar], close), np.minimum(bars["low"][bar], close)
        worst, best = np.where(side > 0, low, high), np.where(side > 0, high, low)
        own_stop, own_target = stop[running], target[running]
        exits = [  # in order of precedence: whether, at what price, why, and whether at the open
            (sides[bar - 1] == -side, first, SIGNAL, True),
            (horizon[running] == held, first, HORIZON, True),
            (side * (first - own_stop) <= 0, first, STOP, True),
            (side * (first - own_target) >= 0, first, TARGET, True),
            (side * (worst - own_stop) <= 0, own_stop, STOP, False),
            (side * (best - own_target) >= 0, own_target, TARGET, False),
            (bar == moves.last[bar], close, END, False),
        ]
        conditions, prices, reasons, at_open = map(np.array, zip(*exits, strict=True))
        ends = conditions.any(axis=0)
        way, ended = conditions[:, ends].argmax(axis=0), running[ends]
        trades["exit"][ended], trades["exit_price"][ended] = bar[ends], prices[way, ends]
        trades["reason"][ended], trades["at_open"][ended] = reasons[way], at_open[way]
        running, held = running[~ends], held + 1
    return trades.compress(trades["size"] > 0)


def _taken(trades: Trades) -> list[int]:
    """Those whose signal finds the position closed, or due to close at the same open."""
    free_from = trades["exit"] + ~np.isin(trades["reason"], AFTER_A_CLOSE)
    following = np.searchsorted(trades["entry"], free_from).tolist()
    taken, index = [], 0
    while index < len(following):
        taken.append(index)
        index = following[index]
    return taken

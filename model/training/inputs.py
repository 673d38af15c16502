"""What a user's own inputs were worth to a model, and whether one of them knows the future."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from barcast.model.bars.series import Series, input_names
from barcast.model.errors import BarcastError
from barcast.model.evaluation.outcomes import Reals, sums_ahead
from barcast.model.features.features import Extractor
from barcast.model.features.inputs import values_of
from barcast.model.forecast.record import LONGEST_HORIZON

# Rank correlations with one later bar's return, and with the surprise in its size, that nothing known in time has.
# They are on top of what the stream's own bars foretell, and of what chance gives.
TOO_GOOD = {"return": 0.3, "size": 0.4}
SPANS = (2, 4, 8, 16, 32, 64, 128, 256)
FEWEST_VALUES, MOST_VALUES = 100, 20_000


def require_given(streams: Sequence[Series], names: Sequence[str]) -> None:
    """Refuses an input that no stream has a value of."""
    for name in names:
        if all(np.isnan(values_of(each.bars, [name])).all() for each in streams):
            given = sorted({other for each in streams for other in input_names(each.bars.dtype)} - {name})
            have = f"They have {', '.join(given[:32])}" if given else "Send it with the bars, or name its column"
            raise BarcastError("unknown_input", f"No bar to train on has the input {name!r}. {have}.")


def without(series: Series, names: Sequence[str], *, shuffled: bool = False) -> Series:
    """With these inputs missing, or else `shuffled`: each bar has the values of one that is far away."""
    bars = series.bars.copy()
    for name in set(names) & set(input_names(bars.dtype)):
        values = bars["inputs"][name]
        given = ~np.isnan(values)
        values[given] = np.roll(values[given], int(0.382 * given.sum())) if shuffled else np.nan
    return replace(series, bars=bars)


def look_ahead(extractor: Extractor, streams: Sequence[Series], names: Sequence[str]) -> dict[str, str]:
    """The inputs that know the future, each with the evidence.

    An input, its change and the change of that are each held against every later bar up to the longest horizon. That
    finds a column shifted the wrong way, a centred average and a forward return alike. Its changes are also held
    against the whole move that follows, which finds a day's figure that was joined to that day's own bars.
    """
    found: dict[str, str] = {}
    for series in streams:
        values = values_of(series.bars, names)
        given = np.flatnonzero(~np.isnan(values).all(axis=1))
        if len(given) < FEWEST_VALUES:
            continue
        first, end = max(given[0], given[-1] - MOST_VALUES), given[-1] + 1
        contexts = extractor.run([replace(series, bars=series.bars[:end])], [first], width=1).contexts
        expected = np.append([np.nan], contexts["baseline"][:-1, 0])
        moves = contexts["change"] / expected
        outcomes = {"return": _ranks(moves), "size": _ranks(contexts["size"] / expected)}
        own = {what: _strongest(ranks, ranks)[0] for what, ranks in outcomes.items()}
        sums = [_ranks(each) for each in sums_ahead(np.nan_to_num(moves), SPANS).T]
        for name, column in zip(names, values[first:end].T, strict=True):
            for what, strength, count, target in () if name in found else _correlations(column, outcomes, sums):
                if strength > TOO_GOOD[what] + max(own[what], 3 / np.sqrt(max(count, 1))):
                    found[name] = f"on {series.name} it has a correlation of {strength:.2f} with {target}"
                    break
    return found


def _correlations(
    column: Reals, outcomes: dict[str, Reals], sums: list[Reals]
) -> Iterator[tuple[str, float, int, str]]:
    """Each is a kind of outcome, a rank correlation, about how many independent pairs gave it, and what it is with."""
    changes = [np.diff(column, order, prepend=[np.nan] * order) for order in range(3)]
    ranked, count = [_ranks(each) for each in changes], int(np.count_nonzero(~np.isnan(column)))
    for what, outcome in outcomes.items():
        strength, lead = max(_strongest(each, outcome) for each in ranked)
        yield what, strength, count, f"the {what} of {'the next bar' if lead == 1 else f'the bar {lead} later'}"
    changed = abs(changes[1]) > 0
    ranks = _ranks(changes[1][changed])
    for span, ahead in zip(SPANS, sums, strict=True):
        strength = abs(float(ranks @ _ranks(ahead[changed]))) / max(len(ranks), 1)
        yield "return", strength, min(len(ranks), len(column) // span), f"the return over the next {span} bars"


def _ranks(values: Reals) -> Reals:
    """With a mean of 0 and a mean square of 1 where given, and NaN elsewhere. Ties share a rank."""
    given, ranks = ~np.isnan(values), np.full(len(values), np.nan)
    _, which, counts = np.unique(values[given], return_inverse=True, return_counts=True)
    centred = (np.cumsum(counts) - counts / 2)[which] - given.sum() / 2
    ranks[given] = centred / np.sqrt(centred @ centred / max(len(centred), 1) + 1e-30)
    return ranks


def _strongest(earlier: Reals, later: Reals) -> tuple[float, int]:
    """The largest correlation of one series of ranks with later values of another, and how much later."""
    size = 1 << (len(earlier) + LONGEST_HORIZON).bit_length()
    first, second = np.fft.rfft(np.nan_to_num([earlier, later]), size)
    sums = abs(np.fft.irfft(first.conj() * second)[1 : LONGEST_HORIZON + 1])
    return float(sums.max() / max(int(np.isfinite(earlier).sum()), FEWEST_VALUES)), int(sums.argmax()) + 1

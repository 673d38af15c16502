"""`barcast risk`: what a book of positions in history files may gain or lose."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from barcast.service.commands import _options
from barcast.service.commands._options import FILE, OUTPUT, Reading

if TYPE_CHECKING:
    from barcast.model.bars.series import Series

MONEY = click.FloatRange(0, 1e18, min_open=True)


@click.command()
@click.argument("files", nargs=-1, required=True, type=FILE)
@click.option("--positions", help="Money by symbol, such as A=10000,B=-5000.  [default: the newest signals]")
@click.option("--horizon", "bars", default=1, type=click.IntRange(1, 256), help="How many bars ahead.")
@click.option("--target-volatility", type=MONEY, help="In money, over the horizon. Gives the scale that meets it.")
@click.option("--capital", default=10_000.0, type=MONEY, help="With no positions: what a signal's size is a share of.")
@click.option("--history", is_flag=True, help="Replay the book, and test its record. --output and --report imply it.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--output", type=OUTPUT, help="Also write the volatility and the quantiles at every time, as CSV.")
@click.option("--report", type=OUTPUT, help="Also write one self-contained HTML page with plots.")
@_options.snapshot_option
@_options.device_option
@partial(_options.reading_options, horizons=False)
def command(
    files: tuple[Path, ...],
    positions: str | None,
    bars: int,
    target_volatility: float | None,
    capital: float,
    history: bool,
    as_json: bool,
    output: Path | None,
    report: Path | None,
    snapshot: Path | None,
    device: str,
    reading: Reading,
) -> None:
    """Give a book's value at risk, expected shortfall and contributions.

    A file is known by the symbol in it, or else by its name: ADM_1d.csv is ADM_1d, or ADM.
    """
    from barcast.model.devices import choose_device
    from barcast.model.forecast.forecaster import Runner
    from barcast.model.reports import risk as shown
    from barcast.model.risk import offline

    amounts = _parsed(positions) if positions is not None else None
    _options.check_outputs([output, report], [*files, snapshot])
    model = _options.load_snapshot(snapshot)
    reading = reading.for_model(model)
    loaded = [series for path in dict.fromkeys(files) for series in _options.load_symbols(path, reading)]
    runner = Runner(choose_device(device, "history"))
    amounts = amounts or offline.signalled(runner, model, loaded, reading.settings, capital)
    streams = _matched(amounts, loaded)
    if positions and (idle := [each.name for each in loaded if all(each is not held for held in streams.values())]):
        click.echo(f"Left out, with no position: {', '.join(idle)}.", err=True)
    question = offline.question(amounts, bars, target_volatility, history or bool(output or report))
    found, replay = offline.risk_of(runner, model, streams, question)

    click.echo(found.json() if as_json else shown.text(found.risk))
    if output and replay:
        replay.frame().write_csv(output, datetime_format="%Y-%m-%dT%H:%M:%SZ")
    if report:
        report.write_text(shown.page(found), "utf-8")


def _parsed(text: str) -> dict[str, float]:
    amounts: dict[str, float] = {}
    for part in text.split(","):
        name, _, amount = (each.strip() for each in part.rpartition("="))
        try:
            amounts[name] = amounts.get(name, 0) + float(amount)
        except ValueError:
            name = ""
        if not name:
            message = f"{part[:80]!r} is not SYMBOL=AMOUNT. Write A=10000,B=-5000, with no commas within a number."
            raise click.BadParameter(message, param_hint="--positions")
    return amounts


def _matched(names: Iterable[str], loaded: Sequence[Series]) -> dict[str, Series]:
    """A name is a series' own or, failing that, how its name begins."""
    from barcast.model.bars.series import timeframe_name

    matched = {}
    for name in names:
        begins = re.compile(rf"{re.escape(name)}([_,. -]|$)", re.IGNORECASE).match
        found = [each for each in loaded if name in (each.name, f"{each.name}/{timeframe_name(each.timeframe)}")]
        if len(found := found or [each for each in loaded if begins(each.name)]) != 1:
            known = ", ".join(each.name for each in (found or loaded)[:20])
            problem = f"Several files hold {name}: {known}." if found else f"No file holds {name}. They hold {known}."
            raise click.BadParameter(problem, param_hint="--positions")
        matched[name] = found[0]
    return matched

"""`barcast backtest`: forecast skill and trading results over history files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from barcast.service.commands import _options
from barcast.service.commands._options import FILE, OUTPUT, Reading

if TYPE_CHECKING:
    from barcast.model.bars.series import Series
    from barcast.model.evaluation.backtest import Run


@click.command()
@click.argument("files", nargs=-1, required=True, type=FILE)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--report", type=OUTPUT, help="Also write one self-contained HTML page with plots.")
@click.option("--trades", type=OUTPUT, help="Also write every trade as CSV.")
@click.option("--from", "start", metavar="TIME", help="The first bar to test. Earlier bars only warm the model.")
@click.option("--to", "end", metavar="TIME", help="The last bar to test.")
@click.option("--in-sample", is_flag=True, help="Keep bars that the snapshot was trained on. No edge is then claimed.")
@click.option("--walk-forward", is_flag=True, help="Fine-tune, gate and trade through time, as a schedule would.")
@click.option(
    "--retrain-every",
    type=click.IntRange(1),
    help="Bars between the fine-tunes of --walk-forward.  [default: a fifth of them, at least 2,000 over all files]",
)
@_options.snapshot_option
@_options.device_option
@_options.reading_options
def command(
    files: tuple[Path, ...],
    as_json: bool,
    report: Path | None,
    trades: Path | None,
    start: str | None,
    end: str | None,
    in_sample: bool,
    walk_forward: bool,
    retrain_every: int | None,
    snapshot: Path | None,
    device: str,
    reading: Reading,
) -> None:
    """Score a model's forecasts on history files, trade its signals, and say whether the profit is significant."""
    from tqdm import tqdm

    from barcast.model.devices import choose_device
    from barcast.model.evaluation.backtest import backtest
    from barcast.model.forecast.forecaster import Runner
    from barcast.model.reports import summary
    from barcast.model.reports.report import page

    first, last = _time(start, "--from", reading), _time(end, "--to", reading)
    if first is not None and last is not None and first > last:
        raise click.UsageError("--from is later than --to.")
    if retrain_every and not walk_forward:
        raise click.UsageError("--retrain-every needs --walk-forward.")
    _options.check_outputs([report, trades], [*files, snapshot])
    model = _options.load_snapshot(snapshot)
    streams = [(series, reading.settings) for series in _named_series(files, reading.for_model(model))]

    if walk_forward:
        from barcast.model.evaluation import walkforward

        run = walkforward.walk_forward(
            choose_device(device, "history"),
            model,
            streams,
            every=retrain_every,
            start=first,
            end=last,
            in_sample=in_sample,
            watch=lambda moments: tqdm(moments, desc="Retraining", disable=None, leave=False),
        )
    else:
        shown = tqdm(streams, desc="Backtesting", unit="stream", disable=None, leave=False)
        run = backtest(
            Runner(choose_device(device, "history")), model, shown, start=first, end=last, in_sample=in_sample
        )

    click.echo(run.result.model_dump_json(indent=2) if as_json else summary.text(run.result))
    if report:
        report.write_text(page(run), "utf-8")
    if trades:
        _write_trades(run, trades)


def _time(text: str | None, option: str, reading: Reading) -> int | None:
    """A time with no offset is read on the same clock as the files' own."""
    import numpy as np

    from barcast.model.bars.clock import Zone, parse_time

    if text is None:
        return None
    try:
        seconds, is_local = parse_time(text)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint=option) from error
    return int(Zone.named(reading.settings.timezone).to_utc(np.array([seconds]))[0]) if is_local else seconds


def _named_series(files: Sequence[Path], reading: Reading) -> list[Series]:
    """Every symbol of each file, once. Streams that share a name are told apart by their paths."""
    loaded = [(path, series) for path in dict.fromkeys(files) for series in _options.load_symbols(path, reading)]
    uses = Counter(series.name for _, series in loaded)
    return [each if uses[each.name] == 1 else replace(each, name=f"{each.name} in {path}") for path, each in loaded]


def _write_trades(run: Run, path: Path) -> None:
    import numpy as np
    import polars as pl

    from barcast.model.evaluation.backtest import trade_table
    from barcast.model.forecast.table import as_text
    from barcast.model.segments import Segments

    evidence = run.evidence
    names = pl.Series("stream", evidence.names, pl.String).gather(Segments(evidence.streams["trades"]).owner)
    trades = pl.DataFrame(trade_table(evidence, np.arange(len(names)))).insert_column(0, names)
    trades.with_columns(as_text(pl.col("stream"))).write_csv(path)

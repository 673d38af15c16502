"""Options that several commands share, and the reading of a history file under them."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click
from click.core import ParameterSource

from barcast.model.errors import BarcastError

if TYPE_CHECKING:
    from barcast.model.bars.series import Series
    from barcast.model.bars.settings import Settings
    from barcast.model.snapshots.snapshot import Snapshot

Command = Callable[..., Any]

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)

snapshot_option = click.option("--snapshot", type=FILE, help="The model's file.  [default: the bundled model]")
device_option = click.option("--device", default="auto", help="auto, cpu, gpu, or part of an OpenCL device's name.")
url_option = click.option("--url", default="http://127.0.0.1:8000", help="The server.")
api_key_option = click.option("--api-key", help="The server's key, if it has one. A feed key is enough.")

_SETTINGS = (
    click.option("--timezone", default="UTC", help="The zone of times with no offset, such as America/New_York+7."),
    click.option("--stamped-at", type=click.Choice(["open", "close"]), default="open", help="What a bar's time marks."),
    click.option("--day-start", default="00:00", help="When built days begin, such as '17:00 America/New_York'."),
    click.option("--cost-bps", default=10.0, help="The round-trip cost that a signal must clear."),
    click.option("--long-only/--no-long-only", help="Let `sell` only close."),
    click.option("--risk-per-trade", default=0.005, help="The share of capital that a position loses at its stop."),
    click.option("--max-leverage", default=1.0, help="The largest size, as a multiple of capital."),
)
_HORIZONS = (
    click.option("--horizons", default="1,4,16", help="How many bars ahead to forecast: up to six, from 1 to 256."),
    click.option("--horizon", default=4, help="The one that the signal trades. By default, the nearest to 4."),
    click.option("--ranges/--no-ranges", help="Forecast highs, lows and expected shortfalls too."),
)
_READING = (
    click.option("--timeframe", help="Such as 5m, 1h, H1 or 1mo. Ticks need one.  [default: inferred]"),
    click.option("--time-format", help="dmy, mdy, ymd, a pattern such as %d/%m/%Y, s, ms, us, ns or excel."),
    click.option("--columns", help="In order (time,open,high,low,close,_,volume) or by heading (close=Last)."),
    click.option("--decimal", type=click.Choice(["point", "comma"]), help="The decimal mark.  [default: inferred]"),
    click.option("--check-spacing/--no-check-spacing", default=True, help="Refuse bars that belie the timeframe."),
    click.option("--adjust", is_flag=True, help="Scale all four prices by the Adj Close column."),
    click.option("--inputs", help="Columns to keep with each bar as your own inputs, such as funding,rsi."),
    click.option("--resample", help="Build bars of this longer timeframe from the file's."),
    click.option("--closed", is_flag=True, help="Take the newest bar as finished, though its period has not ended."),
)


@dataclass(frozen=True)
class Reading:
    """How to read a history file, and the settings of its stream."""

    settings: Settings
    timeframe: str | None = None
    time_format: str | None = None
    columns: str | None = None
    decimal: Literal["point", "comma"] | None = None
    check_spacing: bool = True
    adjust: bool = False
    inputs: str | None = None
    resample: str | None = None
    closed: bool = False

    def for_model(self, model: Snapshot) -> Reading:
        """With no `inputs` named, it keeps those that the model reads."""
        return replace(self, inputs=",".join(model.inputs)) if self.inputs is None and model.inputs else self


def settings_options(command: Command, *, horizons: bool = True) -> Command:
    """Adds a stream's settings as options, and passes them as `settings`. Those the user gave are its fields set."""

    @functools.wraps(command)
    def with_settings(**options: Any) -> Any:
        from pydantic import ValidationError

        from barcast.model.bars.settings import Settings

        source = click.get_current_context().get_parameter_source
        values = {name: options.pop(name) for name in Settings.model_fields if name in options}
        try:
            settings = Settings(**{name: values[name] for name in values if source(name) != ParameterSource.DEFAULT})
        except ValidationError as error:
            problem = error.errors()[0]
            option = "--" + str(next(iter(problem["loc"]), "horizon")).replace("_", "-")
            raise click.BadParameter(problem["msg"].removeprefix("Value error, "), param_hint=option) from error
        return command(settings=settings, **options)

    return _with_options(with_settings, _SETTINGS + _HORIZONS * horizons)


def reading_options(command: Command, *, horizons: bool = True) -> Command:
    """Adds the options for reading a file and for its stream's settings, and passes them as `reading`."""

    @functools.wraps(command)
    def with_reading(**options: Any) -> Any:
        return command(reading=Reading(**{each.name: options.pop(each.name) for each in fields(Reading)}), **options)

    return _with_options(settings_options(with_reading, horizons=horizons), _READING)


def _with_options(command: Command, options: tuple[Callable[[Command], Command], ...]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def load_snapshot(path: Path | None) -> Snapshot:
    """The snapshot that `--snapshot` names."""
    from barcast.model.snapshots import snapshot

    return snapshot.bundled() if path is None else snapshot.load(path, streams=False)


def load_series(path: Path, reading: Reading) -> Series:
    """A file's valid, closed bars, named by the file's own symbol or else after it. Says what was left out."""
    return load_symbols(path, reading, only_one=True)[0]


def load_symbols(path: Path, reading: Reading, *, only_one: bool = False) -> list[Series]:
    """Likewise, for each symbol in the file."""
    from barcast.model import readers
    from barcast.model.readers.loading import closed_series

    def warn(message: str) -> None:
        click.echo(f"{path}: {message[0].lower()}{message[1:]}", err=True)

    options = readers.ReadOptions.of(reading, reading.settings.timezone)
    try:
        tables = readers.read(path.read_bytes(), options)
        return [
            closed_series(
                table,
                table.symbol or Path(path.name.removesuffix(".gz")).stem,
                reading.settings,
                warn,
                timeframe=reading.timeframe,
                resample=reading.resample,
                check_spacing=reading.check_spacing,
                closed=reading.closed,
            )[0]
            for table in ([readers.only(tables)] if only_one else tables)
        ]
    except BarcastError as error:
        raise BarcastError(error.code, f"{path}: {error}", error.status) from error


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Fails now rather than after a long run, and never writes over what it reads."""
    taken = {path.resolve() for path in filter(None, inputs)}
    for output in filter(None, outputs):
        if not output.parent.is_dir():
            raise click.UsageError(f"The folder of {output} does not exist.")
        if output.resolve() in taken:
            raise click.UsageError(f"{output} is also an input or another output. Choose another name.")
        taken.add(output.resolve())

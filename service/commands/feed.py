"""`barcast feed`."""

import contextlib
import json
from typing import TYPE_CHECKING, cast

import click

from barcast.service.commands import _options

if TYPE_CHECKING:
    from barcast.model.bars.settings import Settings


@click.command()
@click.argument("exchange")
@click.argument("symbols", metavar="SYMBOL...", nargs=-1, required=True)
@click.option("--timeframe", required=True, help="Such as 5m or 1h.")
@_options.url_option
@_options.api_key_option
@click.option("--backfill", type=click.IntRange(1, 1_000_000), default=5000, help="The bars of history to fetch.")
@click.option("--prefix", default="", help="Put before each symbol, to keep two exchanges' streams apart.")
@click.option("--once", is_flag=True, help="Catch up and exit, instead of following.")
@click.option("--ccxt-config", default="{}", help='JSON for ccxt, such as {"options": {"defaultType": "swap"}}.')
@_options.settings_options
def command(
    exchange: str,
    symbols: tuple[str, ...],
    timeframe: str,
    url: str,
    api_key: str | None,
    backfill: int,
    prefix: str,
    once: bool,
    ccxt_config: str,
    settings: Settings,
) -> None:
    """Post an exchange's closed bars to a server: history first, then each new one, and any missed in an outage.

    EXCHANGE and SYMBOL are as ccxt names them: barcast feed kraken BTC/USD ETH/USD --timeframe 5m
    """
    from barcast.client import Client, ClientError
    from barcast.client.types import Options
    from barcast.model.bars.series import parse_timeframe

    try:
        from barcast.service import feed
    except ModuleNotFoundError as error:
        raise click.ClickException(f"{error}. The feed is an extra: pip install '.[feed]'") from error
    try:
        config = dict(json.loads(ccxt_config))
    except (ValueError, TypeError) as error:
        raise click.BadParameter(f"it must be a JSON object ({error})", param_hint="--ccxt-config") from error

    if settings.stamped_at != "open":
        raise click.BadParameter("ccxt stamps every exchange's bars at their open", param_hint="--stamped-at")

    source = feed.Source(exchange, config, parse_timeframe(timeframe))
    options = cast(Options, settings.model_dump(exclude_unset=True))
    try:
        with Client(url, api_key=api_key, retries=1) as client, contextlib.suppress(KeyboardInterrupt):
            follower = feed.Feed(source, client, options, backfill=backfill, prefix=prefix, say=click.echo)
            follower.run(symbols, once=once)
    except ClientError as error:
        raise click.ClickException(str(error)) from error

"""What `backup` and `restore` share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from barcast.service.config import Config

data_dir_option = click.option("--data-dir", default=Config.data_dir, type=click.Path(file_okay=False, path_type=Path))
database_option = click.option("--database", metavar="URL", help="A postgresql:// URL, in place of the data folder.")


@contextmanager
def row_progress() -> Iterator[Callable[[int, int], None]]:
    from tqdm import tqdm

    with tqdm(unit=" rows", disable=None, leave=False) as bar:

        def show(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield show


def listed(held: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.removesuffix('s') if count == 1 else name}" for name, count in held.items())

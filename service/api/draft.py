"""The forecasts of a reply for many streams, written as JSON while their commit waits for the disk."""

from collections.abc import Mapping
from itertools import compress

from msgspec import Raw

from barcast.service.api import forecast_json
from barcast.service.store.streams import Name


class Draft:
    def __init__(self) -> None:
        self._of: tuple[list[Name], list[bytes]] | None = None
        self._text = Raw()

    def write(self, names: list[Name], forecasts: Mapping[Name, bytes]) -> None:
        """Only if `forecasts` has one for every name."""
        if all(own := [forecasts.get(name, b"") for name in names]):
            self._of, self._text = (names, own), forecast_json.of_streams(names, own)

    def final(self, names: list[Name], forecasts: list[bytes]) -> Raw:
        """Those of the committed forecasts that are not empty. The draft counts only if it is of these very ones."""
        if self._of == (names, forecasts):
            return self._text
        return forecast_json.of_streams(compress(names, forecasts), filter(None, forecasts))

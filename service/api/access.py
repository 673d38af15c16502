"""What a route declares about itself: who may call it, and how large a body it takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from barcast.model.errors import BarcastError
from barcast.service.config import MAX_OTHER_BODY


@dataclass(frozen=True)
class Access:
    """Decorates a route's function. A route without one takes the full key and a small JSON body.

    A `probe` is answered whatever its host name and however busy the server is. `anyone` suits what holds no data.
    """

    caller: Literal["probe", "anyone", "feed key", "full key"] = "full key"
    body: int = MAX_OTHER_BODY

    def __call__[Endpoint: Callable[..., object]](self, endpoint: Endpoint) -> Endpoint:
        _declared[endpoint] = self
        return endpoint

    @staticmethod
    def of(endpoint: object) -> Access:
        return _declared.get(endpoint, Access())


_declared: dict[object, Access] = {}


def forbidden() -> BarcastError:
    return BarcastError("forbidden", "The feed key may only post bars and read forecasts: use BARCAST_API_KEY.", 403)

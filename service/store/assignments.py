"""Which streams have a model or a shadow of their own, and the history of changes of model that a rollback undoes.

Whatever changes any of it takes its turn, so that no snapshot is deleted while it is being put to use.
"""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from barcast.model.bars.settings import Settings
from barcast.model.errors import BarcastError
from barcast.model.snapshots.limits import MAX_MODELS
from barcast.service.store import log
from barcast.service.store.database import Connection
from barcast.service.store.snapshots import Superseded, active_id, in_use, stamp, take_turn, unknown
from barcast.service.store.streams import Name, parse_settings, settings_text


class Rollback(NamedTuple):
    """What a rollback would do: activate a `snapshot`, or give `streams` other models, None being the active one."""

    snapshot: str | None
    streams: dict[Name, str | None]
    keeps: int  # the newest entry of the history that stays


def settings_of(connection: Connection) -> dict[Name, Settings]:
    rows = connection.execute("SELECT symbol, timeframe, settings FROM streams").fetchall()
    return {(symbol, timeframe): parse_settings(text) for symbol, timeframe, text in rows}


def counts(connection: Connection) -> tuple[Counter[str], Counter[str]]:
    """How many streams each snapshot is the model of, and how many the shadow."""
    models, shadows = Counter[str](), Counter[str]()
    for text, streams in connection.execute("SELECT settings, COUNT(*) FROM streams GROUP BY settings").fetchall():
        settings = parse_settings(text)
        for found, id in ((models, settings.model), (shadows, settings.shadow)):
            if id:
                found[id] += streams
    return models, shadows


def require_usable(connection: Connection, ids: Iterable[str | None]) -> None:
    """Call it once streams name these snapshots."""
    take_turn(connection)
    for id in filter(None, ids):
        if not connection.execute("SELECT 1 FROM snapshots WHERE id = ? AND file IS NOT NULL", (id,)).fetchall():
            raise unknown(id)
    if len(in_use(connection)) > MAX_MODELS:
        message = f"Streams may have {MAX_MODELS} different models and shadows in all: set some of them to null first."
        raise BarcastError("too_many_models", message, 409)


def record(connection: Connection, model: str | None, before: Mapping[Name, str | None]) -> None:
    """Notes that streams were given a model, and what each had `before`."""
    take_turn(connection)
    if moved := [[*name, old] for name, old in before.items() if old != model]:
        if model:
            stamp(connection, model)
        connection.execute(
            "INSERT INTO activations (snapshot, streams) VALUES (?, ?)", (model or "", json.dumps(moved))
        )


def change(connection: Connection, names: Iterable[Name], **changes: str | None) -> dict[Name, Settings]:
    """Sets these streams' `model` or `shadow`, and gives what settings they had. Every node then reads them again."""
    take_turn(connection)
    before = {}
    for name in sorted(names):
        lock = "UPDATE streams SET version = version + 1 WHERE symbol = ? AND timeframe = ?"
        for id, version, text in connection.execute(f"{lock} RETURNING id, version, settings", name).fetchall():
            before[name] = parse_settings(text)
            settings = settings_text(before[name].model_copy(update=changes))
            connection.execute("UPDATE streams SET settings = ? WHERE id = ?", (settings, id))
            log.link(connection, id, version)
    require_usable(connection, changes.values())
    return before


def assign(connection: Connection, model: str, incumbents: Mapping[Name, str]) -> list[Name]:
    """Promotes a model for those of these streams that are still served by the model that it was judged against."""
    take_turn(connection)
    active, current = active_id(connection), settings_of(connection)
    names = [name for name, own in incumbents.items() if name in current and (current[name].model or active) == own]
    if not names:
        raise Superseded
    record(connection, model, {name: old.model for name, old in change(connection, names, model=model).items()})
    return names


def next_rollback(connection: Connection) -> Rollback | None:
    """It passes over changes that left nothing to undo, and over snapshots that were deleted."""
    history = connection.execute("SELECT id, snapshot, streams FROM activations ORDER BY id DESC").fetchall()
    stored = {id for (id,) in connection.execute("SELECT id FROM snapshots WHERE file IS NOT NULL").fetchall()}
    current: dict[Name, Settings] | None = None
    for at, (id, snapshot, streams) in enumerate(history):
        earlier = history[at + 1 :]
        if streams is None:
            if (previous := next((each for _, each, own in earlier if own is None), snapshot)) != snapshot:
                return Rollback(previous, {}, id - 1)
            continue
        current = settings_of(connection) if current is None else current
        models = {name: old for name, old in _before(streams).items() if name in current}
        models = {name: old for name, old in models.items() if (current[name].model or "") == snapshot}
        for _, deleted, own in earlier:
            if own and deleted and deleted not in stored:
                models |= {name: old for name, old in _before(own).items() if models.get(name) == deleted}
        models = {name: old if old in stored else None for name, old in models.items()}
        if models := {name: old for name, old in models.items() if (old or "") != snapshot}:
            return Rollback(None, models, id - 1)
    return None


def roll_back(connection: Connection, expected: Rollback) -> None:
    take_turn(connection)
    if next_rollback(connection) != expected:
        raise Superseded
    connection.execute("DELETE FROM activations WHERE id > ?", (expected.keeps,))
    if expected.snapshot:
        stamp(connection, expected.snapshot)
    for model in set(expected.streams.values()):
        change(connection, [name for name, own in expected.streams.items() if own == model], model=model)


def _before(streams: str) -> dict[Name, str | None]:
    return {(symbol, timeframe): model for symbol, timeframe, model in json.loads(streams)}

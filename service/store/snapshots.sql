-- A file is written first, in parts, and counts once a snapshot names it. `created` is 0 once its removal has begun.
CREATE TABLE files (
    id {id},
    created DOUBLE PRECISION NOT NULL
);
CREATE TABLE parts (
    file BIGINT NOT NULL REFERENCES files (id),
    start BIGINT NOT NULL,
    data {bytes} NOT NULL,
    PRIMARY KEY (file, start)
);
-- `model_file` is the same file or, for a capture, one without the streams. A deleted snapshot keeps its row, with no
-- files, since issued forecasts name it. `started_with` says that `serve --snapshot` has activated it.
CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    weights_id TEXT NOT NULL,
    source TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    details TEXT NOT NULL,
    size BIGINT NOT NULL,
    sha256 TEXT NOT NULL,
    file BIGINT REFERENCES files (id),
    model_file BIGINT REFERENCES files (id),
    last_activated DOUBLE PRECISION,
    started_with SMALLINT NOT NULL DEFAULT 0
);
-- A stack: the last is the active model, and a rollback pops it.
CREATE TABLE activations (
    id {id},
    snapshot TEXT NOT NULL
)

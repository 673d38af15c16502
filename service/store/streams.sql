-- An id is never reused, and `version` rises with every change, so the pair names one state of one stream.
-- Its chunks hold all up to the version `folded`, and `layout` rises whenever they are replaced.
-- `bars` counts every bar it has had, its origin's included.
CREATE TABLE streams (
    id {id},
    symbol TEXT NOT NULL,
    timeframe BIGINT NOT NULL,
    version BIGINT NOT NULL DEFAULT 0,
    folded BIGINT NOT NULL DEFAULT 0,
    layout BIGINT NOT NULL DEFAULT 0,
    bars BIGINT NOT NULL DEFAULT 0,
    newest BIGINT,
    unfinished SMALLINT NOT NULL DEFAULT 0,
    touched DOUBLE PRECISION NOT NULL DEFAULT 0,
    settings TEXT NOT NULL,
    UNIQUE (symbol, timeframe)
);
-- What stands for the bars before `first_time`, where a stream was restored or trimmed.
CREATE TABLE origins (
    stream BIGINT PRIMARY KEY,
    first_time BIGINT NOT NULL,
    bars BIGINT NOT NULL,
    checkpoint {bytes} NOT NULL
);
-- Live changes, whose bars follow or revise the newest before them. Their versions are times, so a batch's rows land
-- together at the table's end. An index by stream would cost a page for each row: they link to the `previous` instead.
CREATE TABLE log (
    version BIGINT NOT NULL,
    stream BIGINT NOT NULL,
    previous BIGINT NOT NULL,
    bars {bytes} NOT NULL,
    issued {bytes} NOT NULL,
    PRIMARY KEY (version, stream)
) {clustered};
-- A run of bars and the feature checkpoint before it. It is written first, and counts once a chunk names it.
CREATE TABLE blobs (
    id {id},
    created DOUBLE PRECISION NOT NULL,
    checkpoint {bytes} NOT NULL,
    bars {bytes} NOT NULL
);
CREATE TABLE chunks (
    stream BIGINT NOT NULL,
    first_time BIGINT NOT NULL,
    earlier BIGINT NOT NULL,
    size BIGINT NOT NULL,
    blob BIGINT NOT NULL UNIQUE REFERENCES blobs (id),
    PRIMARY KEY (stream, first_time)
);
-- Issued forecasts folded out of the log. Where a time repeats, the later record counts.
CREATE TABLE issued (
    stream BIGINT NOT NULL,
    layout BIGINT NOT NULL,
    first_time BIGINT NOT NULL,
    last_time BIGINT NOT NULL,
    records {bytes} NOT NULL,
    PRIMARY KEY (stream, layout)
)

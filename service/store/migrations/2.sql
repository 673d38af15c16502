-- Every run of stored records names its layout. An id is a digest of its description, so all databases agree on it.
CREATE TABLE layouts (
    id BIGINT PRIMARY KEY,
    description TEXT NOT NULL
);
-- Format 1's bars and forecasts, which stay as they were written.
INSERT INTO layouts VALUES
    (110746838937934, '[["time","<i8"],["open","<f8"],["high","<f8"],["low","<f8"],["close","<f8"],["volume","<f8"]]'),
    (95432920441806, '[["time","<i8"],["close","<f8"],["issued_at","<f8"],["cost_bps","<f8"],["snapshot","|S12"],["position","<i4"],["warmup_left","<i4"],["drift","<f4",[2]],["flags","|u1"],["side","|i1"],["horizon","|u1"],["long_only","|u1"],["row",[["p_up","<f4",[3]],["volatility","<f4",[3]],["returns","<f4",[3,9]],["edge_bps","<f4",[3]],["stop","<f4",[3]],["target","<f4",[3]],["size","<f4",[3]],["baseline","<f4",[3]],["marks","<f4"]]]]');
-- A node of format 1 that is still running reads this column before any bar, so from here on it fails instead.
ALTER TABLE streams RENAME COLUMN layout TO generation;
ALTER TABLE issued RENAME COLUMN layout TO generation;
ALTER TABLE blobs ADD COLUMN layout BIGINT NOT NULL DEFAULT 110746838937934;
ALTER TABLE issued ADD COLUMN layout BIGINT NOT NULL DEFAULT 95432920441806;
-- Its writes name no layout, and must fail too. SQLite cannot drop a default, but there one server has the folder.
{only_postgres} ALTER TABLE blobs ALTER COLUMN layout DROP DEFAULT;
{only_postgres} ALTER TABLE issued ALTER COLUMN layout DROP DEFAULT;
-- A row of the log now holds one change to the streams from `stream` to `last_stream`: see log.py. Its rows are too
-- wide for SQLite to cluster, since it would read a whole row for each comparison of keys.
ALTER TABLE log RENAME TO old_log;
CREATE TABLE log (
    version BIGINT NOT NULL,
    stream BIGINT NOT NULL,
    last_stream BIGINT NOT NULL,
    previous BIGINT NOT NULL,
    bar_layout BIGINT NOT NULL,
    forecast_layout BIGINT NOT NULL,
    bars {bytes} NOT NULL,
    issued {bytes} NOT NULL,
    CONSTRAINT log_key PRIMARY KEY (version, stream)
);
{only_postgres} ALTER TABLE log ALTER bars SET STORAGE EXTERNAL, ALTER issued SET STORAGE EXTERNAL;
{only_postgres} ALTER TABLE log SET (toast_tuple_target = 8160);
INSERT INTO log SELECT version, stream, stream, previous, 110746838937934, 95432920441806, bars, issued FROM old_log;
DROP TABLE old_log;
-- An entry with `streams` gave them `snapshot` as their own model ('' is none), and lists what each had before.
ALTER TABLE activations ADD COLUMN streams TEXT;
-- For a stream that is built from ticks: the newest ones' time and checksums, as JSON.
ALTER TABLE streams ADD COLUMN last_ticks TEXT;
-- A job's candidate while it runs as a shadow.
CREATE TABLE trials (
    job TEXT PRIMARY KEY,
    plan TEXT NOT NULL
)

-- `attempt` rises with each claim, and only the holder of the newest may write. `lease` is when that claim lapses.
CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    status TEXT NOT NULL,
    cause TEXT NOT NULL,
    request TEXT NOT NULL,
    base TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL,
    started DOUBLE PRECISION,
    finished DOUBLE PRECISION,
    attempt BIGINT NOT NULL DEFAULT 0,
    lapses BIGINT NOT NULL DEFAULT 0,
    lease DOUBLE PRECISION NOT NULL DEFAULT 0,
    progress TEXT,
    result TEXT
);
CREATE INDEX jobs_by_status ON jobs (status, created);
-- How many bars each stream had when the schedule last came due.
CREATE TABLE marks (
    stream BIGINT PRIMARY KEY,
    bars BIGINT NOT NULL
)

-- Renewing a machine's row renews all of its leases.
CREATE TABLE groundcrew_machines (
    id text PRIMARY KEY,
    name text NOT NULL,
    -- Its host, boot and state directory, which tell it from a copy that has the same id.
    place text NOT NULL,
    seen_at timestamptz NOT NULL DEFAULT now(),
    -- It is silent once it has not been seen for this long.
    patience interval NOT NULL,
    -- Since when it has renewed without a gap of half its patience.
    present_since timestamptz NOT NULL DEFAULT now(),
    -- JSON, for `crew status --fleet`.
    summary text
);

-- A released lease stays, to refuse older listings and older tokens.
CREATE TABLE groundcrew_leases (
    task text PRIMARY KEY,
    machine text NOT NULL REFERENCES groundcrew_machines ON DELETE CASCADE,
    token bigint NOT NULL DEFAULT 1,
    revision bigint NOT NULL DEFAULT 1,
    state text NOT NULL,
    run text NOT NULL,
    -- The run that the task was taken from, until its source has released that run's claim.
    displaced_run text,
    released_at timestamptz
);

CREATE INDEX ON groundcrew_leases (machine) WHERE released_at IS NULL;
CREATE INDEX ON groundcrew_leases (released_at) WHERE displaced_run IS NOT NULL;

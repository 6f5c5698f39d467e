CREATE TABLE {schema}.format (
    version bigint NOT NULL
);
INSERT INTO {schema}.format VALUES (1);

CREATE TABLE {schema}.counters (
    id         bytea PRIMARY KEY,
    state      bytea,
    keep_until timestamptz NOT NULL,
    check_at   timestamptz NOT NULL
) WITH (fillfactor = 70, toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
CREATE INDEX ON {schema}.counters (check_at);

CREATE TABLE {schema}.charges (
    id         bytea PRIMARY KEY,
    value      bytea NOT NULL,
    keep_until timestamptz NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, vacuum_truncate = false);
CREATE INDEX ON {schema}.charges (keep_until);

CREATE TABLE {schema}.nodes (
    name       text PRIMARY KEY,
    keep_until timestamptz NOT NULL
) WITH (fillfactor = 50, vacuum_truncate = false);

CREATE TABLE {schema}.lists (
    name      text PRIMARY KEY,
    serial    bigint NOT NULL,
    revisions bytea NOT NULL
) WITH (fillfactor = 50, vacuum_truncate = false);

CREATE TABLE {schema}.records (
    list       text,
    id         bytea,
    name       bytea NOT NULL,
    value      bytea NOT NULL,
    written    bigint NOT NULL,
    keep_until timestamptz NOT NULL,
    serial     bigint NOT NULL,
    PRIMARY KEY (list, id)
) WITH (fillfactor = 70, vacuum_truncate = false);

CREATE TABLE {schema}.totals (
    list       text,
    id         bytea,
    units      bigint NOT NULL,
    written    bigint NOT NULL,
    note       bytea NOT NULL,
    keep_until timestamptz NOT NULL,
    PRIMARY KEY (list, id)
) WITH (fillfactor = 80, vacuum_truncate = false);
CREATE INDEX ON {schema}.totals (keep_until);

CREATE TABLE {schema}.writers (
    name       text PRIMARY KEY,
    serial     bigint NOT NULL,
    keep_until timestamptz NOT NULL
) WITH (fillfactor = 50, vacuum_truncate = false);

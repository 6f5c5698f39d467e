package pgstore

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"time"
)

// statements are those on the tables of one schema.
type statements struct {
	lockCounters, readCounters, writeCounters statement
	readCharges, writeCharges, deleteCharges  statement

	version, beat, countNodes, leave statement

	lockList, readList, writeList                        statement
	findRecords, readRecords, writeRecords, evictRecords statement
	countRecords                                         statement

	sweeps []statement
}

func newStatements(schema string) *statements {
	in := func(sql string) statement { return newStatement(inSchema(sql, schema)) }
	return &statements{
		// A counter that has no row gets an empty one, so that there is something to
		// lock. A row that exists is locked and left unwritten.
		lockCounters: in(`
			INSERT INTO {schema}.counters (id, keep_until, check_at) SELECT id, now(), now() + interval '10 s' FROM unnest($1::bytea[]) id
			ON CONFLICT (id) DO UPDATE SET state = NULL WHERE false`),
		readCounters: in(`SELECT id, state FROM {schema}.counters WHERE id = ANY ($1::bytea[]) AND state IS NOT NULL`),
		// Every row exists. It sets no indexed column, so the update is heap-only.
		writeCounters: in(`
			INSERT INTO {schema}.counters (id, state, keep_until, check_at) SELECT *, now() FROM unnest($1::bytea[], $2::bytea[], $3::timestamptz[])
			ON CONFLICT (id) DO UPDATE SET state = excluded.state, keep_until = excluded.keep_until`),

		readCharges: in(`SELECT id, value FROM {schema}.charges WHERE id = ANY ($1::bytea[])`),
		writeCharges: in(`
			INSERT INTO {schema}.charges (id, value, keep_until) SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::timestamptz[])
			ON CONFLICT (id) DO UPDATE SET value = excluded.value, keep_until = excluded.keep_until`),
		deleteCharges: in(`DELETE FROM {schema}.charges WHERE id = ANY ($1::bytea[])`),

		version: in(`SELECT version FROM {schema}.format`),
		beat: in(`
			INSERT INTO {schema}.nodes VALUES ($1::text, now() + $2::bigint * interval '1 microsecond')
			ON CONFLICT (name) DO UPDATE SET keep_until = excluded.keep_until`),
		countNodes: in(`SELECT count(*) FROM {schema}.nodes WHERE keep_until > now()`),
		leave:      in(`DELETE FROM {schema}.nodes WHERE name = $1::text`),

		lockList:     in(`INSERT INTO {schema}.lists VALUES ($1::text, 0, '') ON CONFLICT (name) DO UPDATE SET serial = 0 WHERE false`),
		readList:     in(`SELECT serial, revisions FROM {schema}.lists WHERE name = $1::text`),
		writeList:    in(`UPDATE {schema}.lists SET serial = $2::bigint, revisions = $3::bytea WHERE name = $1::text`),
		countRecords: in(`SELECT count(*), now() FROM {schema}.records WHERE list = $1::text AND keep_until > now()`),
		findRecords: in(`
			SELECT name, ''::bytea, written, keep_until FROM {schema}.records WHERE list = $1::text AND id = ANY ($2::bytea[]) AND keep_until > now()`),
		readRecords: in(`
			SELECT name, value, written, keep_until FROM {schema}.records WHERE list = $1::text AND serial > $2::bigint AND keep_until > now()`),
		writeRecords: in(`
			INSERT INTO {schema}.records (list, serial, id, name, value, written, keep_until)
			SELECT $1::text, $2::bigint, * FROM unnest($3::bytea[], $4::bytea[], $5::bytea[], $6::bigint[], $7::timestamptz[])
			ON CONFLICT (list, id) DO UPDATE
			SET value = excluded.value, written = excluded.written, keep_until = excluded.keep_until, serial = excluded.serial`),
		evictRecords: in(`
			DELETE FROM {schema}.records WHERE list = $1::text AND id = ANY (ARRAY(
				SELECT id FROM {schema}.records WHERE list = $1::text AND keep_until > now() ORDER BY keep_until LIMIT $2::bigint))`),

		// Each waits for no lock, and returns how many rows it handled.
		sweeps: []statement{
			in(`
				WITH due AS (
					SELECT id, keep_until <= now() AS expired FROM {schema}.counters
					WHERE check_at <= now() ORDER BY check_at` + sweepLimit + `
				), deleted AS (
					DELETE FROM {schema}.counters WHERE id = ANY (ARRAY(SELECT id FROM due WHERE expired))
				), postponed AS (
					UPDATE {schema}.counters SET check_at = keep_until WHERE id = ANY (ARRAY(SELECT id FROM due WHERE NOT expired))
				) SELECT count(*) FROM due`),
			in(deleteExpired("charges", "ORDER BY keep_until")),
			in(deleteExpired("records", "")),
			in(deleteExpired("nodes", "")),
			in(deleteExpired("totals", "ORDER BY keep_until")),
			in(deleteExpired("writers", "")),
		},
	}
}

// sweepLimit is no parameter, so that the planner knows how few rows are wanted.
var sweepLimit = " LIMIT " + strconv.Itoa(sweepRows) + " FOR UPDATE SKIP LOCKED"

func deleteExpired(table, order string) string {
	return `
		WITH deleted AS (
			DELETE FROM {schema}.` + table + ` WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM {schema}.` + table + ` WHERE keep_until <= now() ` + order + sweepLimit + `
			)) RETURNING 1
		) SELECT count(*) FROM deleted`
}

var (
	readClock     = newStatement(`SELECT clock_timestamp()`)
	readBeginTime = newStatement(`SELECT now()`)
)

// A statement without a name is never prepared.
type statement struct{ name, sql string }

func newStatement(sql string) statement {
	sum := sha256.Sum256([]byte(sql))
	return statement{"headgate_" + hex.EncodeToString(sum[:12]), sql}
}

// A query is a statement, its arguments, and what to do with each row.
type query struct {
	statement
	args  []any
	onRow func(row)
}

func (s statement) with(args ...any) query { return query{statement: s, args: args} }

func (q query) each(onRow func(row)) query {
	q.onRow = onRow
	return q
}

// A row is values in PostgreSQL's binary form. They last until the next row.
type row [][]byte

func (r row) int(column int) int64 { return int64(binary.BigEndian.Uint64(r[column])) }

var postgresEpoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC).UnixMicro()

// micros reads a timestamp as microseconds since the Unix epoch.
func (r row) micros(column int) int64 { return r.int(column) + postgresEpoch }

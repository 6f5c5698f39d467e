package pgstore

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
)

const (
	defaultSchema = "headgate"
	// formatVersion is the one in schema.sql.
	formatVersion = 1
	setupTimeout  = 10 * time.Second
)

//go:embed schema.sql
var tablesSQL string

// SchemaSQL returns the statements that make a Store's schema and tables, for an
// administrator to run where the Store's role may not. An empty schema is the
// default one. Unless role is empty, they also grant it what a Store needs.
func SchemaSQL(schema, role string) (string, error) {
	if err := cmp.Or(checkSchemaName(schema), checkName("role", role)); err != nil {
		return "", err
	}
	text := "BEGIN;\n\nCREATE SCHEMA IF NOT EXISTS {schema};\n\n" + tablesSQL
	if role != "" {
		text += `
GRANT USAGE ON SCHEMA {schema} TO {role};
GRANT SELECT ON {schema}.format TO {role};
GRANT SELECT, INSERT, UPDATE, DELETE
    ON {schema}.counters, {schema}.charges, {schema}.nodes, {schema}.lists, {schema}.records,
       {schema}.totals, {schema}.writers TO {role};
`
	}
	return strings.NewReplacer("{schema}", quote(cmp.Or(schema, defaultSchema)), "{role}", quote(role)).Replace(text) + "\nCOMMIT;\n", nil
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

func inSchema(sql, schema string) string { return strings.ReplaceAll(sql, "{schema}", quote(schema)) }

func checkSchemaName(name string) error {
	if strings.HasPrefix(name, "pg_") {
		return fmt.Errorf("pgstore: the schema %q starts with pg_, which PostgreSQL keeps for itself", name)
	}
	return checkName("schema", name)
}

// checkName refuses what PostgreSQL would silently cut short.
func checkName(what, name string) error {
	if len(name) > 63 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("pgstore: the %s %q must be text of at most 63 bytes", what, name)
	}
	return nil
}

func (d *driver) checkVersion(version int64) error {
	switch {
	case version > formatVersion:
		return fmt.Errorf("the schema %q holds format %d, and this release of Headgate knows only format %d: upgrade this node, or give it another schema", d.schema, version, formatVersion)
	case version < formatVersion:
		return fmt.Errorf("the table %s.format names no format of Headgate's: give Headgate a schema of its own", quote(d.schema))
	}
	return nil
}

// setup is one try at finding or making the tables. It outlasts the calls that wait
// for it, whose timeouts are too short for making tables.
type setup struct {
	done chan struct{}
	err  error
}

func (d *driver) awaitTables(ctx context.Context, db *database) error {
	if db.ready.Load() {
		return nil
	}
	defer db.sockets.Connecting()()
	db.mu.Lock()
	try := db.setup
	if try == nil {
		try = &setup{done: make(chan struct{})}
		db.setup = try
		go func() {
			try.err = d.setUp(db)
			db.mu.Lock()
			db.ready.Store(try.err == nil)
			db.setup = nil
			db.mu.Unlock()
			close(try.done)
		}()
	}
	db.mu.Unlock()
	select {
	case <-try.done:
		return try.err
	case <-ctx.Done():
		return explain(ctx.Err())
	}
}

var (
	// lockSetup makes nodes that start together take turns. The number spells "headgate".
	lockSetup = newStatement(`SELECT pg_advisory_xact_lock(7522525836451345509)`)
	// findTables reads the catalogs as tables, so that it sees what was committed during the wait for the lock.
	findTables = newStatement(`
		SELECT count(*), count(c.oid) FROM pg_catalog.pg_namespace n
		LEFT JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = 'format' WHERE n.nspname = $1::text`)
	findUnsafeSettings = newStatement(`SELECT name FROM unnest(ARRAY['fsync', 'synchronous_commit']) name WHERE current_setting(name) = 'off'`)
)

func (d *driver) setUp(db *database) error {
	ctx, cancel := context.WithTimeout(d.ctx, setupTimeout)
	defer cancel()
	tx := db.begin(ctx, terms{})
	defer tx.end()
	var (
		hasSchema, hasTables bool
		unsafe               []string
	)
	find := findTables.with(d.schema).each(func(r row) { hasSchema, hasTables = r.int(0) > 0, r.int(1) > 0 })
	err := tx.send(find, findUnsafeSettings.with().each(func(r row) { unsafe = append(unsafe, string(r[0])) }))
	if err == nil && !hasTables {
		err = tx.send(lockSetup.with(), find)
	}
	if err != nil {
		return err
	}
	if len(unsafe) > 0 && !d.warnedOfDurability.Swap(true) {
		d.logger.Warn("PostgreSQL can lose the last charges in a crash: turn these settings on", "settings", strings.Join(unsafe, ", "))
	}
	if !hasTables {
		return d.createTables(tx, hasSchema)
	}
	version := int64(0)
	if err := tx.commit(d.sql.version.with().each(func(r row) { version = r.int(0) })); err != nil {
		return err
	}
	return d.checkVersion(version)
}

// createTables leaves a schema that exists alone, as even IF NOT EXISTS takes the right to make one.
func (d *driver) createTables(tx *transaction, hasSchema bool) error {
	text := tablesSQL
	if !hasSchema {
		text = "CREATE SCHEMA {schema};\n" + text
	}
	var queries []query
	for sql := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(text), ";"), ";") {
		queries = append(queries, statement{sql: inSchema(sql, d.schema)}.with())
	}
	if err := tx.commit(queries...); err != nil {
		return fmt.Errorf("cannot make the tables in the schema %q: %w", d.schema, err)
	}
	d.logger.Info("made the tables in PostgreSQL", "schema", d.schema, "format", formatVersion)
	return nil
}

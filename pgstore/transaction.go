package pgstore

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// maxIdle is the longest that a node may leave a transaction waiting, whatever its timeout.
const maxIdle = 2 * time.Second

// terms are those of one transaction.
type terms struct {
	// started is when its timeout began to run, if that was before it began.
	started time.Time
	// expendable commits without waiting for the disk or a standby.
	expendable bool
}

// A transaction sends several statements in each round trip. The first takes a
// connection and begins. Nothing but prepared statements outlasts it in the session,
// and those only where the session is this connection's own.
type transaction struct {
	db  *database
	ctx context.Context // has a deadline
	terms

	conn    *pgxpool.Conn
	session *session
	open    bool
	// inDoubt says that a commit which returned an error may have taken effect.
	inDoubt bool
}

func (db *database) begin(ctx context.Context, terms terms) *transaction {
	if now := time.Now(); terms.started.IsZero() || terms.started.After(now) {
		terms.started = now
	}
	return &transaction{db: db, ctx: ctx, terms: terms}
}

var (
	// Each statement must see what was committed while the one before it waited for
	// locks. READ WRITE fails on a standby.
	beginSQL    = newStatement(`BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE`)
	commitSQL   = newStatement(`COMMIT`)
	rollbackSQL = newStatement(`ROLLBACK`)
	// The planner's settings keep a plan that was made for an empty table good for a
	// full one. transaction_timeout came with PostgreSQL 17.
	settingsSQL = newStatement(`
		SELECT pg_backend_pid()::bigint,
			set_config('idle_in_transaction_session_timeout', $1::text, true),
			set_config('statement_timeout', $2::text, true),
			CASE WHEN current_setting('transaction_timeout', true) IS NOT NULL THEN set_config('transaction_timeout', $2::text, true) END,
			set_config('enable_seqscan', 'off', true),
			set_config('plan_cache_mode', 'force_generic_plan', true),
			set_config('jit', 'off', true)`)
	expendableSQL = newStatement(`SET LOCAL synchronous_commit = off`)
)

// opening has the server end the transaction of a node that freezes after half of
// the timeout, which leaves the other half to those that wait for its locks.
func (t *transaction) opening() []query {
	deadline, _ := t.ctx.Deadline()
	timeout := deadline.Sub(t.started)
	milliseconds := func(d time.Duration) string { return strconv.FormatInt(min(max(d.Milliseconds(), 1), 1<<31-1), 10) }
	settings := settingsSQL.with(milliseconds(min(timeout/2, maxIdle)), milliseconds(timeout)).each(func(r row) {
		// A pooler makes up the process ID that it gives a client.
		t.session.own = r.int(0) == int64(t.conn.Conn().PgConn().PID())
	})
	if t.expendable {
		return []query{beginSQL.with(), settings, expendableSQL.with()}
	}
	return []query{beginSQL.with(), settings}
}

// send runs queries in one round trip. After an error the transaction is over,
// and has changed nothing.
func (t *transaction) send(queries ...query) error {
	err := t.trip(queries, false)
	if t.resetStalePool(err) {
		err = t.trip(queries, false)
	}
	t.open = err == nil
	return err
}

// commit runs queries and commits, in one round trip.
func (t *transaction) commit(queries ...query) error {
	err := t.trip(append(queries[:len(queries):len(queries)], commitSQL.with()), true)
	t.resetStalePool(err)
	t.open = false
	return err
}

// resetStalePool acts if a connection was dead when it was taken: the server has
// restarted, or closed what was idle, and the rest of the pool is no better.
func (t *transaction) resetStalePool(err error) bool {
	stale := t.db.owned && !t.open && t.session != nil && isLostConnection(err)
	if stale {
		t.db.pool.Reset()
	}
	return stale
}

// end rolls back what was not committed, and returns the connection.
func (t *transaction) end() {
	if t.open {
		_ = t.trip([]query{rollbackSQL.with()}, false) // or the connection is closed, which does the same
	}
	if t.conn != nil {
		_ = t.conn.Conn().PgConn().Conn().SetDeadline(time.Time{}) // if it fails, so does the next use
		t.conn.Release()
	}
}

func (t *transaction) trip(queries []query, commits bool) error {
	if t.conn == nil {
		if err := t.acquire(); err != nil {
			return explain(err)
		}
		queries = append(t.opening(), queries...)
	}
	if err := t.ctx.Err(); err != nil {
		t.discard()
		return explain(err)
	}
	t.session.warning = nil
	answered, err := t.session.run(t.ctx, t.conn.Conn(), queries, !t.db.losesStatements.Load())
	if commits && answered == len(queries) {
		if err != nil {
			t.discard() // the connection failed after the commit was acknowledged
		}
		if t.session.warning == nil {
			return nil
		}
		t.inDoubt = true
		return t.session.warning
	}
	if err == nil {
		return nil
	}
	t.inDoubt = commits && !endedBeforeCommit(err, answered < len(queries)-1)
	t.discard()
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch failure.Code {
		case codeUndefinedStatement, codeDuplicateStatement:
			t.db.losesStatements.Store(true)
		case codeUndefinedTable, codeUndefinedSchema:
			t.db.ready.Store(false)
		}
	}
	return explain(err)
}

func (t *transaction) acquire() (err error) {
	defer t.db.sockets.Connecting()()
	if t.conn, err = t.db.pool.Acquire(t.ctx); err != nil {
		return err
	}
	conn := t.conn.Conn().PgConn()
	t.session = sessionOf(conn)
	if t.db.owned {
		// Only a read with a deadline records the server's silence.
		deadline, _ := t.ctx.Deadline()
		_ = conn.Conn().SetDeadline(deadline) // if it fails, so does the read
	}
	return nil
}

// discard closes a connection whose state is in doubt. It is first taken out of the
// pool, which would otherwise keep its place for as long as a hung server is silent.
func (t *transaction) discard() {
	conn := t.conn.Hijack()
	t.conn = nil
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = conn.Close(ctx) // the socket is closed either way
	}()
}

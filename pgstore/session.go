package pgstore

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

// session is what this package knows of one connection.
type session struct {
	// own says that no pooler is in between, so prepared statements last.
	own      bool
	prepared map[string]bool
	// warning is how a commit says that its wait for a synchronous standby was canceled.
	warning error
}

const sessionKey = "headgate"

func sessionOf(conn *pgconn.PgConn) *session {
	s, ok := conn.CustomData()[sessionKey].(*session)
	if !ok {
		s = &session{prepared: map[string]bool{}}
		conn.CustomData()[sessionKey] = s
	}
	return s
}

func noteWarning(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if s, ok := conn.CustomData()[sessionKey].(*session); ok && notice.SeverityUnlocalized == "WARNING" && notice.Routine == "SyncRepWaitForLSN" {
		s.warning = fmt.Errorf("the commit may not have reached the standby: %s", notice.Message)
	}
}

var allBinary = []int16{pgx.BinaryFormatCode}

// run sends queries in one round trip, and returns how many succeeded. A statement
// is prepared in the round trip of its first use. After an error the connection
// must be closed.
func (s *session) run(ctx context.Context, conn *pgx.Conn, queries []query, mayPrepare bool) (answered int, err error) {
	pipeline := conn.PgConn().StartPipeline(ctx)
	defer func() {
		if closeErr := pipeline.Close(); err == nil {
			err = closeErr
		}
	}()
	for _, q := range queries {
		values, types, err := encode(conn.TypeMap(), q.args)
		switch {
		case err != nil:
			return 0, err
		case !s.own || !mayPrepare || q.name == "":
			pipeline.SendQueryParams(q.sql, values, types, allBinary, allBinary)
			continue
		case !s.prepared[q.name]:
			pipeline.SendPrepare(q.name, q.sql, types)
			s.prepared[q.name] = true
		}
		pipeline.SendQueryPrepared(q.name, values, allBinary, allBinary)
	}
	if err := pipeline.Sync(); err != nil {
		return 0, err
	}
	for answered < len(queries) {
		result, err := pipeline.GetResults()
		if err != nil {
			return answered, err
		}
		rows, ok := result.(*pgconn.ResultReader)
		if !ok {
			continue // the description of a prepared statement
		}
		for onRow := queries[answered].onRow; onRow != nil && rows.NextRow(); {
			onRow(rows.Values())
		}
		if _, err := rows.Close(); err != nil {
			return answered, err
		}
		answered++
	}
	return answered, nil
}

func encode(codecs *pgtype.Map, args []any) (values [][]byte, types []uint32, err error) {
	values, types = make([][]byte, len(args)), make([]uint32, len(args))
	for i, arg := range args {
		switch arg.(type) {
		case string:
			types[i] = pgtype.TextOID
		case int64:
			types[i] = pgtype.Int8OID
		case []byte:
			types[i] = pgtype.ByteaOID
		case []int64:
			types[i] = pgtype.Int8ArrayOID
		case [][]byte:
			types[i] = pgtype.ByteaArrayOID
		case []time.Time:
			types[i] = pgtype.TimestamptzArrayOID
		}
		if values[i], err = codecs.Encode(types[i], pgx.BinaryFormatCode, arg, []byte{}); err != nil {
			return nil, nil, err
		}
	}
	return values, types, nil
}

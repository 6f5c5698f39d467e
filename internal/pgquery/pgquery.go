// Package pgquery reads a table's rows from PostgreSQL. Only the binary imports
// it, so that Go programs that use a policy do not link pgx.
package pgquery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/headgate/headgate/internal/pgurl"
)

const connectTimeout = 5 * time.Second

// Run is a tables.Querier. It runs one statement in a read-only transaction, on a
// connection of its own, and streams the rows as text. NULL is an empty cell.
func Run(ctx context.Context, database, query string, each func(cells []string) error) error {
	pool, err := pgurl.Parse(database)
	if err != nil {
		return err
	}
	config := &pool.ConnConfig.Config
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "headgate")
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return errors.New(strings.Join(strings.Fields(err.Error()), " ")) // pgx gives each address a line
	}
	defer conn.Close(ctx)

	// These settings end with the transaction, so a pooler's other clients never see them.
	setup := "BEGIN READ ONLY; SET LOCAL DateStyle = ISO; SET LOCAL bytea_output = hex"
	if deadline, ok := ctx.Deadline(); ok {
		setup += fmt.Sprint("; SET LOCAL statement_timeout = ", max(time.Until(deadline).Milliseconds(), 1))
	}
	if err := conn.Exec(ctx, setup).Close(); err != nil {
		return err
	}
	if err := stream(conn.ExecParams(ctx, query, nil, nil, nil, nil), each); err != nil {
		return withoutCells(err)
	}
	return conn.Exec(ctx, "COMMIT").Close()
}

func stream(result *pgconn.ResultReader, each func(cells []string) error) error {
	fields := result.FieldDescriptions()
	if len(fields) == 0 {
		_, err := result.Close()
		return cmp.Or(err, errors.New("returns no columns"))
	}
	cells := make([]string, len(fields))
	for i, field := range fields {
		cells[i] = field.Name
	}
	err := each(cells)
	for err == nil && result.NextRow() {
		for i, value := range result.Values() {
			cells[i] = cellOf(fields[i].DataTypeOID, string(value))
		}
		err = each(cells)
	}
	if err == nil {
		_, err = result.Close()
	}
	return err
}

// cellOf writes booleans and times as a file would have them.
func cellOf(oid uint32, text string) string {
	switch {
	case text == "":
	case oid == pgtype.BoolOID:
		return fmt.Sprint(text == "t")
	case oid == pgtype.TimestamptzOID:
		var at pgtype.Timestamptz
		if at.Scan(text) == nil && at.InfinityModifier == pgtype.Finite {
			return at.Time.UTC().Format(time.RFC3339)
		}
	}
	return text
}

// withoutCells drops the messages that may quote the data: those about a value, and those that a function raised.
func withoutCells(err error) error {
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && (strings.HasPrefix(failure.Code, "22") || strings.HasPrefix(failure.Code, "P0")) {
		return fmt.Errorf("failed on a value (SQLSTATE %s); the message may quote it, so run the query to see which", failure.Code)
	}
	return err
}

package pgstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/headgate/headgate/internal/remote"
)

// SQLSTATE codes.
const (
	codeIdleTooLong        = "25P03"
	codeUndefinedStatement = "26000"
	codeUndefinedSchema    = "3F000"
	codeNoPrivilege        = "42501"
	codeUndefinedTable     = "42P01"
	codeDuplicateStatement = "42P05"
	codeShutdown           = "57P01"
	codeIdleSession        = "57P05"
	classConnection        = "08"
)

func hasCode(err error, code string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == code
}

// endedBeforeCommit reports whether an error in the round trip that commits proves
// that the commit never ran. A pooler's error proves nothing, and nor does a lost
// connection, since the statements' replies are sent together with the commit's.
func endedBeforeCommit(err error, forEarlierStatement bool) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && forEarlierStatement &&
		(failure.Code == codeIdleTooLong || failure.SeverityUnlocalized == "ERROR" && !strings.HasPrefix(failure.Code, classConnection))
}

func isLostConnection(err error) bool {
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) ||
		hasCode(err, codeShutdown) || hasCode(err, codeIdleSession)
}

func explain(err error) error {
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case connecting:
		return errors.New(strings.Join(strings.Fields(err.Error()), " ")) // pgx gives each address a line
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded):
		return remote.ErrTimeout // not to be taken for the caller's own deadline
	case hasCode(err, codeNoPrivilege):
		return fmt.Errorf(`%w: "headgate postgres-schema --role ROLE" prints the tables and grants for an administrator to run`, err)
	}
	return err
}

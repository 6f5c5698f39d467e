// Package pgurl reads the URL of a PostgreSQL database.
package pgurl

import (
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Parse never quotes the URL, which may hold a password.
func Parse(url string) (*pgxpool.Config, error) {
	const example = "write it as postgres://user:password@host:5432/database, with any @ : / ? # or % in the password percent-encoded"
	url = strings.TrimSpace(url)
	scheme, rest, _ := strings.Cut(url, "://")
	isURL := scheme == "postgres" || scheme == "postgresql"
	if !isURL && !strings.Contains(scheme, "=") {
		return nil, errors.New("that is not a PostgreSQL URL: " + example)
	}
	// Part of such a password would be taken for the host or the database, and be logged as that.
	address, _, _ := strings.Cut(rest, "?")
	if at := strings.LastIndex(address, "@"); isURL && at >= 0 && strings.ContainsAny(address[:at], "@/") {
		return nil, errors.New("the URL is malformed: " + example)
	}
	config, err := pgxpool.ParseConfig(url)
	if invalid, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
		invalid.ConnString = ""
		if _, cause, _ := strings.Cut(invalid.Error(), ": "); !strings.HasPrefix(cause, "failed to parse") {
			return nil, errors.New("the URL cannot be used: " + cause)
		}
	}
	if err != nil {
		return nil, errors.New("the URL is malformed: " + example)
	}
	return config, nil
}

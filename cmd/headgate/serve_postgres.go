package main

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/headgate/headgate/pgstore"
)

type postgresFlags struct {
	Postgres           string `placeholder:"URL" help:"Share counters through PostgreSQL: postgres://user:password@host/database."`
	PostgresFile       string `placeholder:"FILE" help:"Read --postgres from a file, and follow its changes."`
	PostgresSchema     string `default:"headgate" help:"The schema of the tables, which is made on first use. Fleets with different schemas share nothing."`
	PostgresSecret     string `placeholder:"SECRET" help:"Key the hashes that stand for keys in PostgreSQL. The same on every node."`
	PostgresSecretFile string `placeholder:"FILE" help:"Read --postgres-secret from a file."`

	access storeAccess
}

func (f *postgresFlags) read(log *slog.Logger) (string, error) {
	return f.access.read("postgres", f.Postgres, f.PostgresFile, f.PostgresSecret, f.PostgresSecretFile, log)
}

func (f *postgresFlags) open(log *slog.Logger) (*openStore, error) {
	store, err := pgstore.Open(f.access.url.value, pgstore.Options{Schema: f.PostgresSchema, Secret: f.access.secret.value, Logger: log})
	if err != nil {
		return nil, fmt.Errorf("--postgres: %s", strings.TrimPrefix(err.Error(), "pgstore: "))
	}
	return &openStore{store, store.Close, func(s *serving) { f.access.follow(s, store.SetURL) }}, nil
}

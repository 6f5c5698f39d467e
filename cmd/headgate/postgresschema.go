package main

import (
	"errors"
	"io"
	"strings"

	"github.com/headgate/headgate/pgstore"
)

type postgresSchemaCmd struct {
	PostgresSchema string `default:"headgate" help:"The schema of the tables, as serve is given it."`
	Role           string `placeholder:"ROLE" help:"Also grant this role what serve needs."`
}

func (c *postgresSchemaCmd) Run(std streams) error {
	sql, err := pgstore.SchemaSQL(c.PostgresSchema, c.Role)
	if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "pgstore: "))
	}
	_, err = io.WriteString(std.stdout, sql)
	return err
}

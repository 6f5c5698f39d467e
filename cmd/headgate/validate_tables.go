package main

import (
	"fmt"

	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/rules"
)

// A checkedTable has no Rows or Version if it was not loaded.
type checkedTable struct {
	File    string `json:"file"`
	Name    string `json:"name"`
	Rows    *int   `json:"rows,omitempty"`
	Version string `json:"version,omitempty"`
}

func checkTables(file string, set *rules.Set) (checked []checkedTable) {
	for _, t := range set.Tables() {
		table := checkedTable{File: file, Name: t.Name}
		if rows := t.Status().Rows; rows != nil {
			table.Rows, table.Version = new(rows.Len()), rows.Version
		}
		checked = append(checked, table)
	}
	return checked
}

func printTables(std streams, checked []checkedTable) {
	for _, t := range checked {
		if t.Rows == nil {
			fmt.Fprintf(std.stdout, "  table %s: not loaded; --fetch-tables loads it\n", t.Name)
		} else {
			fmt.Fprintf(std.stdout, "  table %s: %s, version %s\n", t.Name, replay.Count(int64(*t.Rows), "row"), t.Version)
		}
	}
}

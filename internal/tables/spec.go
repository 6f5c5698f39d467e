// Package tables holds users' own data in memory, for policies to look up: API
// keys, plans, prices and deny lists.
//
// A [Table] reads its source into [Rows], which never change, and swaps them in
// whole. So a lookup takes no lock and never waits for a source, and a source that
// fails leaves the last good rows. A [Follower] keeps tables up to date.
//
// Cells may be secrets: no error or warning of this package quotes one.
package tables

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"time"
	"unicode"

	"github.com/headgate/headgate/internal/secretfile"
)

// The stated limits of a table.
const (
	MaxRows = 1_000_000
	// MaxBytes bounds the source, and also what is kept of it.
	MaxBytes = 1 << 30
	// Timeout is how long one load from a URL or a database may take.
	Timeout = time.Minute
)

// KeyKind says what the column that is looked up holds.
type KeyKind uint8

// The kinds of key.
const (
	Exact    KeyKind = iota
	SHA256           // hex digests of the values that are looked up
	Networks         // addresses and networks, of which the longest match wins
)

// Spec is a table as a policy states it. One of File, URL and Query is set.
type Spec struct {
	Name             string
	File, URL, Query string
	// Credentials holds a URL's token, or a query's connection URL.
	Credentials Secret
	Refresh     time.Duration

	// By names the attribute that is looked up. Normalise, unless nil, gives an
	// Exact key the form that this attribute's values have.
	By        string
	Normalise func(string) string
	Keys      KeyKind
	// KeyColumn is empty for a plain list.
	KeyColumn string
	// Columns are the others that are kept, in the order that [Row.Cell] takes.
	Columns []string
	// Inspectors look at the rows of each load.
	Inspectors []Inspector
	// Forms is empty, or has an entry for each of Columns. A nil one takes any text.
	Forms []*CellForm
}

// A CellForm is what the cells of a column must hold, unless they are empty.
type CellForm struct {
	// Want says what that is, for an error.
	Want string
	// Read returns the cell as it is to be kept.
	Read func(cell string) (string, bool)
}

// Equal reports whether both give the same rows from the same source.
func (s Spec) Equal(other Spec) bool {
	s.Normalise, other.Normalise = nil, nil // it follows from By
	return reflect.DeepEqual(s, other)
}

// A Querier runs a query on the database at a URL. It passes each the names of the
// columns, and then every row. The slice is valid only during the call.
type Querier func(ctx context.Context, database, query string, each func(cells []string) error) error

// ErrNoQuerier is the error of a table with a query, in a program that cannot run one.
var ErrNoQuerier = errors.New("only the headgate binary can run a query; in a Go program, use a file or a url")

// Secret says where a credential is: in a file or in an environment variable.
type Secret struct{ File, Variable string }

// read is called for each load, so a rotated file needs no restart.
func (s Secret) read() (string, error) {
	text, place := strings.TrimSpace(os.Getenv(s.Variable)), "the variable "+s.Variable+" is empty or not set"
	if s.File != "" {
		secret, err := secretfile.Read(s.File)
		if err != nil {
			return "", err
		}
		text, place = secret, s.File+" is empty"
	}
	if text == "" {
		return "", errors.New(place)
	}
	return text, nil
}

// FoldColumn gives a column's name the form in which names are compared, so that
// "API Key", "apiKey" and "api_key" are one.
func FoldColumn(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// rowError blames one row of a source. unit is "line" or "row".
type rowError struct {
	unit    string
	number  int
	problem string
}

func (e *rowError) Error() string { return fmt.Sprintf("%s %d: %s", e.unit, e.number, e.problem) }

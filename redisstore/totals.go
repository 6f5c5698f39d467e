package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/store"
)

const (
	// A list of totals is this many hashes, so that a Cluster spreads it and no hash
	// takes long to move or to expire. It is part of the stored format.
	totalsParts = 16
	// The first letter of a field says what it is.
	totalField, writerField = "t", "w"
)

//go:embed lua/totals_add.lua
var totalsAddSource string

// totals is the [store.Totals] of a driver. docs/redis-format.md describes what it stores.
type totals struct{ *records }

func (d *driver) Totals() store.Totals { return totals{&d.records} }

func (t totals) key(list string, part int) string {
	return fmt.Sprintf("%s{totals:%s:%d}", t.driver.names.prefix, list, part)
}

// Add gives each hash its rows and the batch's serial number together, so a batch
// that some of them missed can be sent again whole.
func (t totals) Add(ctx context.Context, batch *store.TotalsBatch) (dropped int, err error) {
	var args [totalsParts][]any
	for _, row := range batch.Rows {
		part := &args[row.ID[0]%totalsParts]
		if *part == nil {
			*part = []any{writerField + batch.Writer, batch.Serial, int64(batch.Keep/time.Second) + 1}
		}
		*part = append(*part, totalField+row.ID, row.Units, row.Written, row.Note)
	}
	_, err = callAside(ctx, t.records, func(ctx context.Context, client redis.UniversalClient) ([]redis.Cmder, error) {
		pipeline := client.Pipeline()
		for part := range args {
			if args[part] != nil {
				pipeline.Eval(ctx, totalsAddSource, []string{t.key(batch.List, part)}, args[part]...)
			}
		}
		return pipeline.Exec(ctx)
	})
	return 0, err
}

func (t totals) Scan(ctx context.Context, list string, visit func(store.Total) bool) error {
	for part := range totalsParts {
		seen := map[string]bool{} // HSCAN may repeat a field
		for cursor, first := uint64(0), true; first || cursor != 0; first = false {
			reply, err := callAside(ctx, t.records, func(ctx context.Context, client redis.UniversalClient) (*redis.ScanCmd, error) {
				reply := client.HScan(ctx, t.key(list, part), cursor, "", store.MaxBatchTotals)
				return reply, reply.Err()
			})
			if err != nil {
				return err
			}
			var fields []string
			fields, cursor = reply.Val()
			for i := 0; i+1 < len(fields); i += 2 {
				id, isTotal := strings.CutPrefix(fields[i], totalField)
				if !isTotal || seen[id] {
					continue
				}
				seen[id] = true
				row, ok := parseTotal(id, fields[i+1])
				if !ok {
					return fmt.Errorf("redisstore: a total in %s cannot be read", t.key(list, part))
				}
				if !visit(row) {
					return nil
				}
			}
		}
	}
	return nil
}

func parseTotal(id, value string) (row store.Total, ok bool) {
	unitsText, rest, _ := strings.Cut(value, " ")
	writtenText, note, ok := strings.Cut(rest, " ")
	units, badUnits := strconv.ParseInt(unitsText, 10, 64)
	written, badWritten := strconv.ParseInt(writtenText, 10, 64)
	return store.Total{ID: id, Units: units, Written: written, Note: note}, ok && badUnits == nil && badWritten == nil
}

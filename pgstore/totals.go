package pgstore

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

const totalsTimeout = 5 * time.Second

// inIndexOrder keeps a planner that has no statistics yet from sorting the rest of a list for each page.
var inIndexOrder = newStatement(`SET LOCAL enable_sort = off`)

// totals is the [store.Totals] of a database.
type totals struct {
	*driver
	add, read statement
}

func (d *driver) Totals() store.Totals {
	in := func(sql string) statement { return newStatement(inSchema(sql, d.schema)) }
	most := strconv.FormatInt(algorithm.MaxUnits, 10)
	return totals{
		driver: d,
		// The rows are added only if the writer's serial number rises. They are locked in one
		// order, so nodes do not deadlock, and no indexed column is set, so updates are heap-only.
		add: in(`
			WITH receipt AS (
				INSERT INTO {schema}.writers AS w VALUES ($1::text, $2::bigint, now() + $3::bigint * interval '1 second')
				ON CONFLICT (name) DO UPDATE SET serial = excluded.serial, keep_until = greatest(w.keep_until, excluded.keep_until)
				WHERE w.serial < excluded.serial RETURNING 1
			)
			INSERT INTO {schema}.totals AS t (list, id, units, written, note, keep_until)
			SELECT $4::text, r.*, now() + $3::bigint * interval '1 second'
			FROM unnest($5::bytea[], $6::bigint[], $7::bigint[], $8::bytea[]) r (id, units, written, note)
			WHERE EXISTS (SELECT FROM receipt) ORDER BY r.id
			ON CONFLICT (list, id) DO UPDATE SET
				units = greatest(least(t.units + excluded.units, ` + most + `), -` + most + `),
				written = greatest(t.written, excluded.written),
				note = CASE WHEN excluded.written >= t.written THEN excluded.note ELSE t.note END`),
		read: in(`
			SELECT id, units, written, note FROM {schema}.totals WHERE list = $1::text AND id > $2::bytea
			ORDER BY id LIMIT ` + strconv.Itoa(store.MaxBatchTotals)),
	}
}

func (t totals) Add(ctx context.Context, batch *store.TotalsBatch) (dropped int, err error) {
	var (
		ids, notes     [][]byte
		units, written []int64
	)
	for _, row := range batch.Rows {
		ids, notes = append(ids, []byte(row.ID)), append(notes, append([]byte{}, row.Note...))
		units, written = append(units, row.Units), append(written, row.Written)
	}
	return 0, t.run(ctx, t.add.with(batch.Writer, batch.Serial, int64(batch.Keep/time.Second)+1, batch.List, ids, units, written, notes))
}

// Scan holds no transaction or connection between pages, however slow visit is.
func (t totals) Scan(ctx context.Context, list string, visit func(store.Total) bool) error {
	for after := []byte{}; ; {
		var page []store.Total
		err := t.run(ctx, inIndexOrder.with(), t.read.with(list, after).each(func(r row) {
			page = append(page, store.Total{ID: string(r[0]), Units: r.int(1), Written: r.int(2), Note: string(r[3])})
		}))
		if err != nil || slices.ContainsFunc(page, func(row store.Total) bool { return !visit(row) }) || len(page) < store.MaxBatchTotals {
			return err
		}
		after = []byte(page[len(page)-1].ID)
	}
}

func (t totals) run(ctx context.Context, queries ...query) error {
	ctx, cancel := context.WithTimeout(ctx, totalsTimeout)
	defer cancel()
	tx, err := t.begin(ctx, terms{})
	if err != nil {
		return err
	}
	defer tx.end()
	return tx.commit(queries...)
}

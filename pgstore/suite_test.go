package pgstore

import (
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/storetest"
)

func TestTheContract(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	for way, seeds := range map[string]uint64{"direct": 90, "PgBouncer": 24} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			url := urlOf(t, server, way)
			empty, schema := emptyStores(url), newSchema()
			t.Run("suite", func(t *testing.T) { storetest.Run(t, empty) })
			t.Run("records", func(t *testing.T) { storetest.RunRecords(t, open(t, url, Options{Schema: newSchema()})) })
			t.Run("totals", func(t *testing.T) { storetest.RunTotals(t, open(t, url, Options{Schema: newSchema()}).remote.Totals()) })
			t.Run("differential", func(t *testing.T) { storetest.RunDifferential(t, empty(t), seeds) })
			t.Run("linearizable", func(t *testing.T) {
				storetest.RunLinearizable(t, func(t testing.TB) headgate.Store { return open(t, url, Options{Schema: schema}) })
			})
		})
	}
}

package server

import (
	"context"
	"net/http"
	"os"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// FollowTables keeps the policy's tables up to date, and has them read again on
// each signal, until ctx ends.
func (n *Node) FollowTables(ctx context.Context, signals <-chan os.Signal) {
	n.policy.FollowTables(ctx, n.Log)
	for {
		select {
		case <-signals:
			n.policy.RefreshTables()
		case <-ctx.Done():
			return
		}
	}
}

// refresh ignores the body, so that a billing system's webhook can call it as it is.
func (a *api) refresh(w http.ResponseWriter, r *http.Request) error {
	a.policy.RefreshTables()
	reach := a.Engine.Agent().AskForRefresh(context.WithoutCancel(r.Context()))
	if reach == ops.Pending {
		return headgate.ErrStoreDown
	}
	writeJSON(w, http.StatusOK, map[string]any{"tables": len(a.Engine.Policy().Tables()), "scope": reach})
	return nil
}

var (
	tableRowsDesc   = prometheus.NewDesc("headgate_table_rows", "Rows of the table that is in force.", []string{"table"}, nil)
	tableBytesDesc  = prometheus.NewDesc("headgate_table_bytes", "Memory that those take.", []string{"table"}, nil)
	tableLoadsDesc  = prometheus.NewDesc("headgate_table_loads_total", "Attempts to read a table's source.", []string{"table", "result"}, nil)
	tableGoodDesc   = prometheus.NewDesc("headgate_table_last_load_successful", "0 while a table's source fails, or has yet to be read.", []string{"table"}, nil)
	tableLoadedDesc = prometheus.NewDesc("headgate_table_last_success_timestamp_seconds", "When a table was last read or found to be current; 0 if never.", []string{"table"}, nil)
)

// tableState reports the tables of the policy in force.
type tableState struct{ policy *rules.Live }

func (tableState) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{tableRowsDesc, tableBytesDesc, tableLoadsDesc, tableGoodDesc, tableLoadedDesc} {
		out <- desc
	}
}

func (c tableState) Collect(out chan<- prometheus.Metric) {
	for _, t := range c.policy.Current().Tables() {
		var rows, bytes, good, loaded float64
		s := t.Status()
		if s.Rows != nil {
			rows, bytes, loaded = float64(s.Rows.Len()), float64(s.Rows.Bytes()), float64(s.Loaded.UnixMilli())/1000
		}
		if s.Rows != nil && s.Err == nil {
			good = 1
		}
		out <- prometheus.MustNewConstMetric(tableRowsDesc, prometheus.GaugeValue, rows, t.Name)
		out <- prometheus.MustNewConstMetric(tableBytesDesc, prometheus.GaugeValue, bytes, t.Name)
		out <- prometheus.MustNewConstMetric(tableGoodDesc, prometheus.GaugeValue, good, t.Name)
		out <- prometheus.MustNewConstMetric(tableLoadedDesc, prometheus.GaugeValue, loaded, t.Name)
		out <- prometheus.MustNewConstMetric(tableLoadsDesc, prometheus.CounterValue, float64(s.Successes), t.Name, "success")
		out <- prometheus.MustNewConstMetric(tableLoadsDesc, prometheus.CounterValue, float64(s.Failures), t.Name, "failure")
	}
}

package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate/internal/rules"
)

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

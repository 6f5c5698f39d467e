package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate/internal/events"
)

var (
	eventsDeliveredDesc = prometheus.NewDesc("headgate_events_delivered_total", "Events that the receiver took.", nil, nil)
	eventFailuresDesc   = prometheus.NewDesc("headgate_events_failures_total", "Attempts that the receiver did not take.", nil, nil)
	eventsDroppedDesc   = prometheus.NewDesc("headgate_events_dropped_total", "Events that found no room, or were not taken in three days.", []string{"reason"}, nil)
	eventsPendingDesc   = prometheus.NewDesc("headgate_events_pending", "Events that this node has yet to deliver.", nil, nil)
	eventsOldestDesc    = prometheus.NewDesc("headgate_events_oldest_pending_seconds", "How long the oldest of those has waited.", nil, nil)
)

type eventState struct{ sender *events.Sender }

func (c eventState) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(c, out) }

func (c eventState) Collect(out chan<- prometheus.Metric) {
	stats := c.sender.Stats()
	out <- prometheus.MustNewConstMetric(eventsDeliveredDesc, prometheus.CounterValue, float64(stats.Delivered))
	out <- prometheus.MustNewConstMetric(eventFailuresDesc, prometheus.CounterValue, float64(stats.Failures))
	out <- prometheus.MustNewConstMetric(eventsDroppedDesc, prometheus.CounterValue, float64(stats.NoRoom), "no_room")
	out <- prometheus.MustNewConstMetric(eventsDroppedDesc, prometheus.CounterValue, float64(stats.Expired), "expired")
	out <- prometheus.MustNewConstMetric(eventsPendingDesc, prometheus.GaugeValue, float64(stats.Pending))
	out <- prometheus.MustNewConstMetric(eventsOldestDesc, prometheus.GaugeValue, stats.Oldest.Seconds())
}

package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate/internal/jwtclaims"
	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/rules"
)

var (
	jwtKeysDesc     = prometheus.NewDesc("headgate_jwt_keys", "Keys in force that verify tokens.", nil, nil)
	jwtLoadsDesc    = prometheus.NewDesc("headgate_jwt_key_loads_total", "Attempts to load those keys.", []string{"result"}, nil)
	jwtLastLoadDesc = prometheus.NewDesc("headgate_jwt_last_key_load_successful", "0 while the keys cannot be loaded, and any earlier ones are in force.", nil, nil)
	jwtRejectedDesc = prometheus.NewDesc("headgate_jwt_rejected_total", "Tokens that did not verify, and so had no claims.", []string{"reason"}, nil)
	unreadableDesc  = prometheus.NewDesc("headgate_unreadable_bodies_total", "Bodies that a rule could not read, by the status that an enforced rule answers with.", []string{"status"}, nil)
	bodyMemoryDesc  = prometheus.NewDesc("headgate_body_memory_bytes", "Memory that holds requests' bodies for the rules.", nil, nil)
)

// attributeState reports on tokens and bodies, while the policy in force reads them.
type attributeState struct{ policy *rules.Live }

func (attributeState) Describe(to chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{jwtKeysDesc, jwtLoadsDesc, jwtLastLoadDesc, jwtRejectedDesc, unreadableDesc, bodyMemoryDesc} {
		to <- desc
	}
}

func (c attributeState) Collect(to chan<- prometheus.Metric) {
	set := c.policy.Current()
	if set.ReadsBody() {
		to <- prometheus.MustNewConstMetric(bodyMemoryDesc, prometheus.GaugeValue, float64(reqbody.MemoryInUse()))
		for _, status := range reqbody.Statuses {
			to <- prometheus.MustNewConstMetric(unreadableDesc, prometheus.CounterValue, float64(reqbody.Unreadable(status)), strconv.Itoa(status))
		}
	}
	if set.JWTKeys() == nil {
		return
	}
	stats, successful := set.JWTKeys().Stats(), 1.0
	if stats.Failing {
		successful = 0
	}
	to <- prometheus.MustNewConstMetric(jwtKeysDesc, prometheus.GaugeValue, float64(stats.Keys))
	to <- prometheus.MustNewConstMetric(jwtLastLoadDesc, prometheus.GaugeValue, successful)
	to <- prometheus.MustNewConstMetric(jwtLoadsDesc, prometheus.CounterValue, float64(stats.Loads-stats.Failures), "success")
	to <- prometheus.MustNewConstMetric(jwtLoadsDesc, prometheus.CounterValue, float64(stats.Failures), "failure")
	for reason := jwtclaims.Verified + 1; reason < jwtclaims.Results; reason++ {
		to <- prometheus.MustNewConstMetric(jwtRejectedDesc, prometheus.CounterValue, float64(stats.Rejected[reason]), reason.String())
	}
}

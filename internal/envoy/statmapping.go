package envoy

import (
	_ "embed" // for the default mapping
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/statsd_exporter/pkg/mapper"
)

//go:embed statmapping.yaml
var defaultStatMapping string

// A StatMapping turns the dotted names of envoyproxy/ratelimit's statistics into
// Prometheus's names and labels.
type StatMapping struct{ mapper mapper.MetricMapper }

// ParseStatMapping reads a mapping in the format of Prometheus's statsd_exporter.
// Envoy Gateway's has timer_type, which the latest versions of that module refuse.
func ParseStatMapping(text string) (*StatMapping, error) {
	m := new(StatMapping)
	if err := m.mapper.InitFromYAMLString(text); err != nil {
		return nil, err
	}
	for _, mapping := range m.mapper.Mappings {
		for label := range mapping.Labels {
			if label == "le" || strings.HasPrefix(label, "__") {
				return nil, fmt.Errorf("the label %s of %s is reserved by Prometheus", label, mapping.Name)
			}
		}
	}
	return m, nil
}

// LoadStatMapping is ParseStatMapping for a file.
func LoadStatMapping(path string) (*StatMapping, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return ParseStatMapping(string(text))
}

func defaultMapping() *StatMapping {
	m, err := ParseStatMapping(defaultStatMapping)
	if err != nil {
		panic(err) // it is embedded
	}
	return m
}

const statHelp = "A statistic of envoyproxy/ratelimit."

// A mappedStat is one series of Prometheus.
type mappedStat struct {
	name    string
	labels  prometheus.Labels
	buckets []float64 // nil for the default
	scale   float64   // of a histogram's values
}

// id is equal for two statistics that the mapping joins.
func (s mappedStat) id() string { return fmt.Sprintf("%s%q", s.name, map[string]string(s.labels)) }

// of is false if the mapping drops the statistic. One that it does not mention
// keeps its whole name, as in statsd_exporter.
func (m *StatMapping) of(stat string, kind mapper.MetricType) (mapped mappedStat, kept bool) {
	mapping, labels, found := m.mapper.GetMapping(stat, kind)
	if !found {
		return mappedStat{name: mapper.EscapeMetricName(stat), scale: 1}, true
	}
	mapped = mappedStat{name: mapper.EscapeMetricName(mapping.Name), labels: maps.Clone(labels), scale: 1}
	maps.DeleteFunc(mapped.labels, func(_, value string) bool { return value == "" })
	if mapping.Scale.Set {
		mapped.scale = mapping.Scale.Val
	}
	if mapping.HistogramOptions != nil {
		mapped.buckets = mapping.HistogramOptions.Buckets
	}
	return mapped, mapping.Action != mapper.ActionTypeDrop && mapped.name != ""
}

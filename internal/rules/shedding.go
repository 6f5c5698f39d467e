package rules

import (
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/yamlfile"
	"github.com/headgate/headgate/shed"
)

var (
	priorityFields = []string{"priority", "match"}
	priorityNames  = []string{"low", "normal", "high", "critical"}
	shedderFields  = []string{"fleet", "worker"}
	fleetFields    = []string{"capacity", "reserved", "lease", "name", "mode"}
	workerFields   = []string{"capacity", "shed_above", "recover_below", "ramp", "shed_critical", "mode"}
	shedderModes   = [...]shed.Mode{Enforce: shed.Enforce, Shadow: shed.Shadow, Off: shed.Off}
)

const (
	defaultReserved = 0.2
	maxPriorities   = 1000
)

// Priority is that of the first entry of priorities that matches the request,
// or else its method's. A request that an entry cannot read is low.
func (v *Attributes) Priority() shed.Priority {
	v.fault = nil
	if i := v.set.prioritized.first(v); v.fault != nil {
		return shed.Low
	} else if i >= 0 {
		return v.set.priorities[i]
	}
	return shed.ForMethod(strings.ToUpper(v.request.Method))
}

func (p *parser) parsePriorities(list yamlfile.Value) {
	if list.Len() > maxPriorities {
		list.Rejectf("may have at most %d entries, found %s", maxPriorities, list.Count())
		return
	}
	var taken takenValues
	for item := range list.Items() {
		if o, ok := item.Object(priorityFields); ok {
			p.priorities = append(p.priorities, shed.Low+shed.Priority(o.Require("priority", "critical").Choice(priorityNames)))
			match := p.parseMatch(o.Require("match", "{path: /charges}"))
			taken.take(match, item)
			p.prioritized.add(match)
		}
	}
	if list.Len() > 0 && p.Fleet == nil && p.Worker == nil {
		list.Warnf("only shedders read priorities, and there are none; add shedders: {worker: {capacity: 100}}")
	}
}

func (s *Set) parseShedders(top yamlfile.Object) {
	shedders, ok := top.Get("shedders").Object(shedderFields)
	if !ok {
		return
	}
	if o, ok := shedders.Get("fleet").Object(fleetFields); ok {
		s.Fleet = &shed.FleetConfig{
			Name:     parseName(o.Get("name")),
			Capacity: readInteger(o.Require("capacity", "1000"), 1, MaxCost, 1),
			Reserved: readShare(o.Get("reserved"), defaultReserved),
			Lease:    readDuration(o.Get("lease"), 0),
			Mode:     shedderModes[readMode(o.Get("mode"))],
		}
		blame(o, s.Fleet.Validate())
	}
	if o, ok := shedders.Get("worker").Object(workerFields); ok {
		s.Worker = &shed.WorkerConfig{
			Capacity:     readInteger(o.Require("capacity", "100"), 1, MaxCost, 1),
			ShedAbove:    readThreshold(o.Get("shed_above")),
			RecoverBelow: readThreshold(o.Get("recover_below")),
			Ramp:         readDuration(o.Get("ramp"), 0),
			ShedCritical: o.Get("shed_critical").Bool(),
			Mode:         shedderModes[readMode(o.Get("mode"))],
		}
		blame(o, s.Worker.Validate())
	}
}

// blame reports err at the field of o that the error names.
func blame(o yamlfile.Object, err error) {
	if err == nil {
		return
	}
	field, problem := limits.SplitError(err)
	if field == "" {
		o.Failf("%s", problem)
	} else {
		o.Get(field).Failf("%s", problem)
	}
}

func readShare(v yamlfile.Value, fallback float64) float64 {
	return yamlfile.As(v, "a share such as 20% or 0.2", fallback, parseShare)
}

// threshold is a share above 0, or 0 for the shedder's default.
func readThreshold(v yamlfile.Value) float64 {
	return yamlfile.As(v, "a share above 0, such as 80% or 0.8", 0, func(text string) (float64, bool) {
		share, ok := parseShare(text)
		return share, ok && share > 0
	})
}

func parseShare(text string) (float64, bool) {
	number, percent := strings.CutSuffix(text, "%")
	share, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		share /= 100
	}
	return share, err == nil && share >= 0 && share <= 1
}

package rules

import (
	"errors"
	"strconv"
	"strings"

	"github.com/headgate/headgate"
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

type prioritized struct {
	match    selector
	priority shed.Priority
}

// Priority is that of the first entry of priorities that matches the request,
// or else its method's.
func (s *Set) Priority(r *Request) shed.Priority {
	if len(s.priorities) > 0 {
		v := s.view(r)
		for _, p := range s.priorities {
			if p.match.covers(&v) {
				return p.priority
			}
		}
	}
	return shed.ForMethod(strings.ToUpper(r.Method))
}

func (s *Set) parseShedding(top object) {
	items := top.get("priorities").items()
	if len(items) > maxPriorities {
		top.get("priorities").failf("may have at most %d entries, found %d", maxPriorities, len(items))
		items = nil
	}
	for _, item := range items {
		if o, ok := item.object(priorityFields); ok {
			s.priorities = append(s.priorities, prioritized{
				priority: shed.Low + shed.Priority(o.require("priority", "critical").choice(priorityNames)),
				match:    o.require("match", "{path: /charges}").match(),
			})
		}
	}
	shedders, ok := top.get("shedders").object(shedderFields)
	if !ok {
		return
	}
	if o, ok := shedders.get("fleet").object(fleetFields); ok {
		s.Fleet = &shed.FleetConfig{
			Name:     parseName(o.get("name")),
			Capacity: o.require("capacity", "1000").integer(1, MaxCost, 1),
			Reserved: o.get("reserved").share(defaultReserved),
			Lease:    o.get("lease").duration(0),
			Mode:     shedderModes[o.get("mode").mode()],
		}
		o.blame(s.Fleet.Validate())
	}
	if o, ok := shedders.get("worker").object(workerFields); ok {
		s.Worker = &shed.WorkerConfig{
			Capacity:     o.require("capacity", "100").integer(1, MaxCost, 1),
			ShedAbove:    o.get("shed_above").threshold(),
			RecoverBelow: o.get("recover_below").threshold(),
			Ramp:         o.get("ramp").duration(0),
			ShedCritical: o.get("shed_critical").boolean(),
			Mode:         shedderModes[o.get("mode").mode()],
		}
		o.blame(s.Worker.Validate())
	}
}

// blame reports err at the field of o that it names.
func (o object) blame(err error) {
	if invalid, ok := errors.AsType[*headgate.InvalidError](err); ok {
		o.get(invalid.Field).failf("%s", invalid.Problem)
	} else if err != nil {
		o.failf("%v", err)
	}
}

func (v value) share(fallback float64) float64 {
	return scalarAs(v, "a share such as 20% or 0.2", fallback, parseShare)
}

// threshold is a share above 0, or 0 for the shedder's default.
func (v value) threshold() float64 {
	return scalarAs(v, "a share above 0, such as 80% or 0.8", 0, func(text string) (float64, bool) {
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

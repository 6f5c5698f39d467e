package ops

import (
	"context"
	"encoding/json"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// fullReports is how many nodes may report in full. In a larger fleet each says
// less, down to a tenth, so that reading a list does not hold up the store.
const fullReports = 20

// report tells the fleet what this node runs and has seen. What fails is sent
// the next time.
func (a *Agent) report(ctx context.Context) {
	a.lastWritten = max(a.lastWritten+1, a.clock.now())
	err := a.post(ctx, nodeList, nodeLife, maxReportedRules, func(most int) (any, bool) { return a.describe(most), true })
	if err != nil {
		return
	}
	_ = a.post(ctx, topList, topLife, maxReportedKeys, func(most int) (any, bool) {
		top := a.ownTop(a.Now(), most)
		return top, len(top.Keys) > 0
	})
	_ = a.post(ctx, trafficList, TrafficSteps*TrafficStep, maxReportedSeries, func(most int) (any, bool) {
		history := a.traffic.history(a.Now(), most)
		return history, len(history.Rules) > 0
	})
	a.flushAudit(ctx)
}

// post writes this node's record in a list, with as many items as fit, if there is anything to say.
func (a *Agent) post(ctx context.Context, list store.List, life time.Duration, most int, build func(most int) (value any, worthPosting bool)) error {
	record := store.Record{Name: a.self.ID, Written: a.lastWritten, Expires: a.lastWritten + life.Milliseconds()}
	for most = max(most*fullReports/max(a.shared.Nodes(), fullReports), most/10); most > 0; most /= 2 {
		value, worthPosting := build(most)
		if !worthPosting {
			return nil
		}
		if record.Value = encode(value); len(record.Value) <= store.MaxRecordBytes {
			break
		}
	}
	return a.records.Post(ctx, list, record)
}

// readOthers decodes the records that other nodes have posted to a list. It
// passes over one that it cannot read.
func readOthers[T any](ctx context.Context, a *Agent, list store.List) ([]T, error) {
	if a.records == nil {
		return nil, nil
	}
	page, err := a.records.Read(ctx, list, "")
	var values []T
	for _, record := range page.Records {
		var value T
		if record.Name != a.self.ID && json.Unmarshal([]byte(record.Value), &value) == nil {
			values = append(values, value)
		}
	}
	return values, err
}

func encode(value any) string {
	text, _ := json.Marshal(value) // the stored types hold nothing that can fail
	return string(text)
}

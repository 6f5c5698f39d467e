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
func (d *Desk) report(ctx context.Context) {
	d.lastWritten = max(d.lastWritten+1, d.clock.now())
	err := d.post(ctx, nodeList, nodeLife, maxReportedRules, func(most int) (any, bool) { return d.describe(most), true })
	if err != nil {
		return
	}
	_ = d.post(ctx, topList, topLife, maxReportedKeys, func(most int) (any, bool) {
		top := d.ownTop(d.Now(), most)
		return top, len(top.Keys) > 0
	})
	_ = d.post(ctx, trafficList, TrafficSteps*TrafficStep, maxReportedSeries, func(most int) (any, bool) {
		history := d.traffic.history(d.Now(), most)
		return history, len(history.Rules) > 0
	})
	d.flushAudit(ctx)
}

// post writes this node's record in a list, with as many items as fit, if there is anything to say.
func (d *Desk) post(ctx context.Context, list store.List, life time.Duration, most int, build func(most int) (value any, worthPosting bool)) error {
	record := store.Record{Name: d.self.ID, Written: d.lastWritten, Expires: d.lastWritten + life.Milliseconds()}
	for most = max(most*fullReports/max(d.shared.Nodes(), fullReports), most/10); most > 0; most /= 2 {
		value, worthPosting := build(most)
		if !worthPosting {
			return nil
		}
		if record.Value = encode(value); len(record.Value) <= store.MaxRecordBytes {
			break
		}
	}
	return d.board.Post(ctx, list, record)
}

// readOthers decodes the records that other nodes have posted to a list. It
// passes over one that it cannot read.
func readOthers[T any](ctx context.Context, d *Desk, list store.List) ([]T, error) {
	if d.board == nil {
		return nil, nil
	}
	page, err := d.board.Read(ctx, list, "")
	var values []T
	for _, record := range page.Records {
		var value T
		if record.Name != d.self.ID && json.Unmarshal([]byte(record.Value), &value) == nil {
			values = append(values, value)
		}
	}
	return values, err
}

func encode(value any) string {
	text, _ := json.Marshal(value) // the stored types hold nothing that can fail
	return string(text)
}

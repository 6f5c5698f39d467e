package ops

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// fullReports is how many nodes may report in full. In a larger fleet each node shortens its
// report, down to a tenth, so that reading all of them does not stall the store.
const fullReports = 20

// reports dates this node's records, each later than the last.
type reports struct {
	last atomic.Int64
	soon chan struct{}
}

func (a *Agent) nextReportTime() int64 {
	for {
		last := a.reports.last.Load()
		if next := max(last+1, a.clock.now()); a.reports.last.CompareAndSwap(last, next) {
			return next
		}
	}
}

func (a *Agent) keepReporting(ctx context.Context) {
	ticker := time.NewTicker(reportEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			a.report(ctx)
		case <-a.reports.soon:
			_ = a.reportNode(ctx) // the next report makes up for it
			select {
			case <-time.After(pollEvery / 2):
			case <-ctx.Done():
			}
		case <-ctx.Done():
			return
		}
	}
}

// reportSoon has the node describe itself without waiting for its next report.
func (a *Agent) reportSoon() {
	select {
	case a.reports.soon <- struct{}{}:
	default:
	}
}

func (a *Agent) reportNode(ctx context.Context) error {
	if err := a.post(ctx, nodeList, nodeLife, maxReportedRules, func(most int) (any, bool) { return a.describe(most), true }); err != nil {
		return err
	}
	return a.post(ctx, rosterList, rosterLife, maxReportedRules, func(int) (any, bool) { return a.describe(0), true })
}

// leave passes on what only this node knows, and takes it off the lists of nodes.
// Its records are dated ahead, so that a report that is on its way cannot replace them.
func (a *Agent) leave(ctx context.Context) {
	written := a.nextReportTime() + reportEvery.Milliseconds()
	var posting sync.WaitGroup
	for list, life := range map[store.List]time.Duration{nodeList: nodeLife, rosterList: rosterLife} {
		posting.Go(func() {
			_ = a.records.Post(ctx, list, store.Record{Name: a.self.ID, Written: written, Expires: written + life.Milliseconds()})
		})
	}
	posting.Go(func() { _ = a.Sync(ctx) })
	_ = a.FlushAudit(ctx)
	posting.Wait()
}

// report tells the fleet what this node runs and has seen. What fails is sent
// the next time.
func (a *Agent) report(ctx context.Context) {
	if a.reportNode(ctx) != nil {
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
	_ = a.FlushAudit(ctx)
}

// post writes this node's record in a list, with as many items as fit, if there is anything to say.
func (a *Agent) post(ctx context.Context, list store.List, life time.Duration, most int, build func(most int) (value any, worthPosting bool)) error {
	written := a.nextReportTime()
	record := store.Record{Name: a.self.ID, Written: written, Expires: written + life.Milliseconds()}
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

// recordsOfOthers reads a list, but for this node's own record.
func (a *Agent) recordsOfOthers(ctx context.Context, list store.List) ([]store.Record, error) {
	if !a.Shared() {
		return nil, nil
	}
	page, err := a.records.Read(ctx, list, "")
	return slices.DeleteFunc(page.Records, func(r store.Record) bool { return r.Name == a.self.ID }), err
}

// readOthers decodes the records that other nodes have posted to a list. It
// passes over one that it cannot read.
func readOthers[T any](ctx context.Context, a *Agent, list store.List) ([]T, error) {
	records, err := a.recordsOfOthers(ctx, list)
	var values []T
	for _, record := range records {
		if value, ok := decode[T](record); ok {
			values = append(values, value)
		}
	}
	return values, err
}

func decode[T any](record store.Record) (value T, ok bool) {
	err := json.Unmarshal([]byte(record.Value), &value)
	return value, err == nil
}

func encode(value any) string {
	text, _ := json.Marshal(value) // the stored types hold nothing that can fail
	return string(text)
}

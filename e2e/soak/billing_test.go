//go:build linux

package soak

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

// Customers come from a table that grows. Their quota is soft, metered and tolerant, and sends events.

const (
	activeCustomers, customerQuota = 3, 20
	// unsaved is how far back a kill or a failover may lose charges, with room for a busy machine.
	unsaved = 3 * time.Second

	adminToken   = "the-token-of-the-soak-test"
	eventsSecret = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX"
)

var thresholds = map[string]int{"50%": customerQuota / 2, "100%": customerQuota}

func customerName(customer int64) string { return fmt.Sprint("customer-", customer) }

// customerTable has every window end a fortnight after the run began.
func customerTable(customers int64) string {
	var text strings.Builder
	text.WriteString("key,name,quota,renews\n")
	for c := range customers {
		fmt.Fprintf(&text, "key-%d,%s,%d,%d\n", c, customerName(c), customerQuota, epoch.AddDate(0, 0, 14).Day())
	}
	return text.String()
}

func asCustomer(customer int64) string {
	return fmt.Sprintf(`"path": "/billed", "headers": {"x-api-key": "key-%d"}`, customer)
}

// A purchase is a customer's request. One that was not answered may have been admitted.
type purchase struct {
	span
	customer string
	node     *node
	answered bool
}

func (l *load) buy(n *node, customer int64) (string, error) {
	sent := time.Now()
	status, err := post(l.client, "http://"+n.api+"/v1/check", "{"+asCustomer(customer)+"}", nil)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.purchases = append(l.purchases, purchase{span{sent, time.Now()}, customerName(customer), n, err == nil})
	return expect(status, err, http.StatusOK)
}

type event struct {
	ID, Key, Threshold string
	arrived            time.Time
}

// A receiver turns every fifth attempt away.
type receiver struct {
	mu       sync.Mutex
	attempts int
	taken    []event
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	e := event{arrived: time.Now()}
	err := json.NewDecoder(request.Body).Decode(&e)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.attempts++; err != nil || r.attempts%5 == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	r.taken = append(r.taken, e)
}

func (r *receiver) find(customer, threshold string) []event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.taken), func(e event) bool { return e.Key != customer || e.Threshold != threshold })
}

// checkEvents wants one for each threshold that a customer has reached, and no other.
func (l *load) checkEvents() {
	var sent, repeated int
	for customer := range l.customers.Load() {
		name := customerName(customer)
		testenv.Await(l.t, "the events of "+name, func() bool {
			a, ok := l.node(0).peek(asCustomer(customer))
			for threshold, units := range thresholds {
				ok = ok && !a.Degraded && (a.Used < units || len(l.upstream.receiver.find(name, threshold)) > 0)
			}
			if !ok {
				_, _ = l.buy(l.node(0), customer) // a threshold that a kill has lost is sent at the next request
				time.Sleep(250 * time.Millisecond)
			}
			return ok
		})
		asked := len(slices.DeleteFunc(slices.Clone(l.purchases), func(p purchase) bool { return p.customer != name }))
		for threshold, units := range thresholds {
			events := l.upstream.receiver.find(name, threshold)
			if len(events) > 0 && asked < units {
				l.t.Errorf("%s was warned of %s after %d requests", name, threshold, asked)
			}
			for i := 1; i < len(events); i++ {
				between := span{events[i-1].arrived.Add(-unsaved), events[i].arrived}
				excused := l.failedOverDuring(between) || slices.ContainsFunc(l.endings, func(at time.Time) bool { return between.overlaps(span{at, at}) })
				if repeated++; events[i].ID != events[0].ID || !excused {
					l.t.Errorf("%s was warned of %s again: %+v", name, threshold, events)
				}
			}
			sent += min(len(events), 1)
		}
	}
	l.t.Logf("%d customers were sent %d events; %d came again with the same id, after a failover or a node's end", l.customers.Load(), sent, repeated)
	if sent == 0 {
		l.t.Error("no event was sent")
	}
}

func (f *fleet) failedOverDuring(s span) bool {
	return slices.ContainsFunc(f.outages, func(o outage) bool { return o.failover && o.overlaps(s) })
}

// checkTotals compares the export with what each customer was told.
func (l *load) checkTotals() {
	l.awaitNodes("to send its sums", func(n *node) bool {
		pending, ok := n.metrics()["headgate_meter_pending"]
		return ok && pending == 0
	})
	var export struct {
		Used   int
		Totals []struct {
			Key  string
			Used int
		}
	}
	testenv.Await(l.t, "the totals", func() bool {
		request, _ := http.NewRequest(http.MethodGet, "http://"+l.node(0).admin+"/v1/usage?rule=billed", nil)
		request.Header.Set("Authorization", "Bearer "+adminToken)
		status, err := send(observer, request, &export)
		return err == nil && status == http.StatusOK
	})
	billed, least, most, due := map[string]int{}, map[string]int{}, map[string]int{}, 0
	for _, total := range export.Totals {
		billed[total.Key] += total.Used
	}
	for _, p := range l.purchases {
		atRisk := span{p.from, p.to.Add(unsaved)}
		if most[p.customer]++; p.answered && !p.node.endedBefore(atRisk.to) && !l.failedOverDuring(atRisk) {
			least[p.customer]++
			due++
		}
	}
	for name := range most {
		if billed[name] < least[name] || billed[name] > most[name] {
			l.t.Errorf("%s is billed for %d, and should be for %d to %d", name, billed[name], least[name], most[name])
		}
	}
	l.t.Logf("customers made %d requests, and are billed for %d; at least %d were due", len(l.purchases), export.Used, due)
	if due == 0 || export.Used > len(l.purchases) {
		l.t.Error("the totals do not add up")
	}
}

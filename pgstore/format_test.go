package pgstore

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
)

var writeSamples = flag.String("write-samples", "", "write samples of the present format to this new file")

const sampleSecret = "sample"

var (
	sampleLog   = headgate.SlidingLog("long", headgate.Per(400, time.Hour))
	sampleSlots = headgate.Concurrency("slots", 10).WithLease(time.Hour)
	sampleList  = store.List{Name: "samples", Most: 5}
	// sampleRecord expires in 2100.
	sampleRecord = store.Record{Name: "a name", Value: "a value \xff", Written: 5, Expires: 4_102_444_800_000}
	sampleTotal  = store.Total{ID: "an ID", Units: 250, Note: "a note", Written: 5}
)

func sampleLimit(algorithm string) headgate.Limit {
	return storetest.Limit(algorithm, "a", 10, time.Minute)
}

func TestFormat1Opens(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	samples, err := os.ReadFile("testdata/format-1.sql")
	must(t, err)
	server.Exec(string(samples))
	s := open(t, server.URL(), Options{Secret: sampleSecret})
	limiter, clock := storetest.NewLimiter(t, s)
	peek := func(limit headgate.Limit, key string, cost int64) headgate.Decision {
		d := limiter.Peek(t.Context(), limit, key, cost)
		must(t, d.Err)
		return d
	}

	// Each was charged 7 at 0 s and 2 at 45 s.
	clock.Set(50 * time.Second)
	for algorithm, want := range map[string]int64{"token_bucket": 8, "leaky_bucket": 8, "fixed_window": 1, "sliding_log": 1, "sliding_counter": 1} {
		expect(t, algorithm, peek(sampleLimit(algorithm), "alice", 0).Remaining, want)
	}
	expect(t, "the block's end", peek(sampleLimit("fixed_window"), "blocked", 1).RetryAfter, time.Hour-50*time.Second)

	// The long log was charged 1 every 100 ms from 0 s, 400 times.
	expect(t, "the long log's wait, which is in a page", peek(sampleLog, "alice", 200).RetryAfter, time.Hour+19900*time.Millisecond-50*time.Second)
	must(t, limiter.Refund(t.Context(), sampleLog, "alice", 1, storetest.Start.Add(10*time.Second)))
	expect(t, "the long log", peek(sampleLog, "alice", 0).Remaining, 1)

	expect(t, "slots", peek(sampleSlots, "alice", 0).Remaining, 7)
	token, _, _ := strings.Cut(strings.TrimPrefix(string(samples), "-- The reservation's token: "), "\n")
	reservation, err := limiter.Resume(strings.TrimSpace(token))
	must(t, err)
	must(t, reservation.Settle(t.Context()))
	expect(t, "slots once it is settled", peek(sampleSlots, "alice", 0).Remaining, 10)

	storetest.RecordsClient{T: t, Records: s.remote.Records()}.Want(sampleList, sampleRecord)
	storetest.NewTotalsClient(t, s.remote.Totals()).Want("samples", sampleTotal)
}

func TestWriteFormatSamples(t *testing.T) {
	if *writeSamples == "" {
		t.Skip("only with -write-samples")
	}
	server := pgtest.Start(t)
	s := open(t, server.URL(), Options{Secret: sampleSecret})
	limiter, clock := storetest.NewLimiter(t, s)
	must(t, limiter.Block(t.Context(), sampleLimit("fixed_window"), "blocked", time.Hour))
	reservation, _, _ := limiter.Reserve(t.Context(), sampleSlots.For("alice").WithCost(3))
	token, err := reservation.Handoff(t.Context(), time.Hour)
	must(t, err)
	chargeEach := func(units int64) {
		for _, algorithm := range limits.Algorithms {
			must(t, limiter.Charge(t.Context(), sampleLimit(algorithm), "alice", units))
		}
	}
	chargeEach(7)
	for range 400 {
		must(t, limiter.Charge(t.Context(), sampleLog, "alice", 1))
		clock.Advance(100 * time.Millisecond)
	}
	clock.Set(45 * time.Second)
	chargeEach(2)
	must(t, s.remote.Records().Post(t.Context(), sampleList, sampleRecord))
	storetest.NewTotalsClient(t, s.remote.Totals()).Add("samples", sampleTotal)

	// So that no sweep removes the samples.
	server.Exec("UPDATE headgate.counters SET keep_until = '2100-01-01', check_at = '2100-01-01'; UPDATE headgate.charges SET keep_until = '2100-01-01'")
	schema, err := SchemaSQL("", "")
	must(t, err)
	text := "-- The reservation's token: " + token + "\n\n" + schema + "\n"
	for _, table := range []string{"counters", "charges", "lists", "records", "totals"} {
		rows, _ := s.driver.db.Load().pool.Query(t.Context(), "SELECT to_json(r)::text FROM headgate."+table+" r ORDER BY r")
		all, err := pgx.CollectRows(rows, pgx.RowTo[string])
		must(t, err)
		for _, row := range all {
			text += fmt.Sprintf("INSERT INTO headgate.%s SELECT * FROM json_populate_record(NULL::headgate.%[1]s, '%s');\n", table, row)
		}
	}
	file, err := os.OpenFile(*writeSamples, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	_, err = file.WriteString(text)
	must(t, err)
	must(t, file.Close())
}

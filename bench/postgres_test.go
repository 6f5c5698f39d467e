package bench

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/pgstore"
)

func onPostgres(url string, limit headgate.Limit) contender {
	return contender{limit.Algorithm(), func(b *testing.B) func(string) bool {
		store, err := pgstore.Open(url, pgstore.Options{Logger: slog.New(slog.DiscardHandler)})
		check(b, err)
		limiter := headgate.New(headgate.Config{Store: store, Timeout: 10 * time.Second})
		b.Cleanup(func() {
			limiter.Close()
			store.Close()
		})
		return func(key string) bool {
			decision := limiter.Allow(context.Background(), limit, key)
			return decision.Allowed && decision.Err == nil
		}
	}}
}

// upsert is the least that a limiter written by hand does: one prepared statement
// for each decision, on a pool of 16.
func upsert(url string) contender {
	return contender{"upsert", func(b *testing.B) func(string) bool {
		pool, err := pgxpool.New(context.Background(), url+"&pool_max_conns=16")
		check(b, err)
		b.Cleanup(pool.Close)
		return func(key string) bool {
			var used int64
			err := pool.QueryRow(context.Background(),
				"INSERT INTO counts VALUES ($1, 1) ON CONFLICT (key) DO UPDATE SET used = counts.used + 1 RETURNING used", key).Scan(&used)
			return err == nil && used <= plenty
		}
	}}
}

// BenchmarkPostgres makes each commit wait for the disk that holds the temporary folder.
func BenchmarkPostgres(b *testing.B) {
	server := pgtest.Start(b, "fsync = on", "shared_buffers = 128MB")
	server.Exec("CREATE TABLE counts (key text PRIMARY KEY, used bigint NOT NULL)")
	race := func(callers, size int, contenders ...contender) {
		keys := newKeySet(size)
		for _, c := range contenders {
			b.Run(fmt.Sprintf("callers=%d/keys=%d/%s", callers, size, c.name), func(b *testing.B) {
				server.Exec("TRUNCATE counts; DROP SCHEMA IF EXISTS headgate CASCADE")
				allow := c.make(b)
				drive(b, callers, max(4*callers, 20), func() bool { return allow(keys.random()) }) // connects
				b.ResetTimer()
				p99 := drive(b, callers, b.N, func() bool { return allow(keys.random()) })
				b.StopTimer()
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
				b.ReportMetric(float64(p99.Microseconds()), "p99-us")
			})
		}
	}
	url := server.URL()
	race(1, 10_000, onPostgres(url, busyBucket), upsert(url))
	race(64, 10_000, onPostgres(url, busyBucket), upsert(url), onPostgres(url, slidingLog))
	race(256, 1, onPostgres(url, busyBucket), upsert(url), onPostgres(url, slidingLog))
}

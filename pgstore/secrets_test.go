package pgstore

import (
	"encoding/hex"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/testenv"
)

func TestNoKeyOrSecretReachesTheServer(t *testing.T) {
	t.Parallel()
	const key = "canary-key"
	server := pgtest.Start(t, "log_statement = all")
	limiter := newNode(t, open(t, server.URL(), Options{Secret: "canary-secret"}), time.Minute)
	bucket := sampleLimit("token_bucket")
	reservation, decision, _ := limiter.Reserve(t.Context(), bucket.For(key), sampleLog.For(key), sampleSlots.For(key))
	expect(t, "admitted", decision.Allowed, true)
	_, err := reservation.Handoff(t.Context(), time.Minute)
	must(t, err)
	must(t, limiter.Block(t.Context(), bucket, key, time.Minute))

	server.Exec("SELECT 'last statement'")
	testenv.Await(t, "the server's log", func() bool { return strings.Contains(server.Log(), "last statement") })
	log := server.Log()
	if !strings.Contains(log, ".charges (id, value") || !strings.Contains(log, `$1 = '{"\\x`) {
		t.Fatalf("the log lacks the writes or their values:\n%s", log)
	}
	if strings.Contains(log, "canary") || strings.Contains(log, hex.EncodeToString([]byte("canary"))) {
		t.Errorf("the server got a key or the secret:\n%s", log)
	}
}

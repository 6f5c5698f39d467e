package pgstore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/pgstore"
)

func ExampleOpen() {
	store, err := pgstore.Open(os.Getenv("DATABASE_URL"), pgstore.Options{})
	if err != nil {
		log.Fatal(err) // only a malformed URL: the database may be down
	}
	defer store.Close()
	limiter := headgate.New(headgate.Config{Store: store, Timeout: 5 * time.Second})
	defer limiter.Close()

	quota := headgate.FixedWindow("quota", headgate.Per(1000, 24*time.Hour)).WithFailureMode(headgate.FailClosed)
	d := limiter.Allow(context.Background(), quota, "acme")
	fmt.Println(d.Allowed, d.Remaining)
}

func TestTheManualsExampleCharges(t *testing.T) {
	testenv.Quotes(t, "docs/postgres.md", "go", "pgstore/example_test.go")
	server := pgtest.Start(t)
	t.Setenv("DATABASE_URL", server.URL())
	ExampleOpen()
	if n := server.Int("SELECT count(state) FROM headgate.counters"); n != 1 {
		t.Errorf("%d counters, want 1", n)
	}
}

package redisstore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

func ExampleOpen() {
	store, err := redisstore.Open(os.Getenv("REDIS_URL"), redisstore.Options{})
	if err != nil {
		log.Fatal(err) // only a malformed URL: Redis may be down
	}
	defer store.Close()
	limiter := headgate.New(headgate.Config{Store: store, Timeout: time.Second})
	defer limiter.Close()

	login := headgate.SlidingLog("login", headgate.Per(5, time.Hour)).WithFailureMode(headgate.FailClosed)
	d := limiter.Allow(context.Background(), login, "alice")
	fmt.Println(d.Allowed, d.Degraded())
}

func TestTheManualsExampleCharges(t *testing.T) {
	testenv.Quotes(t, "docs/redis.md", "go", "redisstore/example_test.go")
	server := redistest.Start(t)
	t.Setenv("REDIS_URL", server.URL())
	ExampleOpen()
	expect(t, "counters", len(counterKeys(t, server)), 1)
}

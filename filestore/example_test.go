package filestore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/testenv"
)

func Example() {
	dir, _ := os.MkdirTemp("", "state")
	defer os.RemoveAll(dir)
	run := func(ctx context.Context) {
		store, err := filestore.Open(dir, filestore.Options{})
		if err != nil {
			log.Fatal(err) // in use, or damaged
		}
		defer store.Close()
		limiter := headgate.New(headgate.Config{Store: store})
		defer limiter.Close()

		trial := headgate.SlidingLog("trial", headgate.Per(1000, 30*24*time.Hour))
		fmt.Println(limiter.Allow(ctx, trial, "customer-7").Remaining)
	}
	run(context.Background())
	run(context.Background())
	// Output:
	// 999
	// 998
}

func TestTheManualQuotesTheExample(t *testing.T) {
	testenv.Quotes(t, "docs/state.md", "go", "filestore/example_test.go")
}

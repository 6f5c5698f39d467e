package policy

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"time"
)

// firstLoadTimeout is how long Load and Parse wait for tables that have a URL.
const firstLoadTimeout = 10 * time.Second

// loadTables reads the tables that have not been read since a time, and logs the outcomes.
func (p *Policy) loadTables(ctx context.Context, since time.Time) error {
	err := p.live().ReloadTables(ctx, since)
	for _, t := range p.live().Current().Tables() {
		t.Log(ctx, slog.Default())
	}
	return err
}

// loadURLs does not fail: a source that is down must not keep a program from starting.
func (p *Policy) loadURLs() *Policy {
	if len(p.live().Current().Tables()) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), firstLoadTimeout)
		defer cancel()
		_ = p.loadTables(ctx, time.Time{})
	}
	return p
}

// Ready returns an error while a table that has a URL has yet to load for the first
// time. Until then the requests that need it get 503, or UNAVAILABLE, so a program's
// readiness check should fail too. [Policy.Watch] keeps trying.
func (p *Policy) Ready() error {
	if names := p.live().Current().UnloadedTables(); names != nil {
		return fmt.Errorf("policy: waiting for tables: %s", strings.Join(names, ", "))
	}
	return nil
}

package logqueue

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

// A destination stalls until resume is closed, and fails while broken is set.
type destination struct {
	resume chan struct{}
	broken bool
	text   strings.Builder
}

func (d *destination) Write(p []byte) (int, error) {
	if d.resume != nil {
		<-d.resume
	}
	if d.broken {
		return 0, io.ErrClosedPipe
	}
	return d.text.Write(p)
}

func (d *destination) handler() slog.Handler {
	return slog.NewTextHandler(d, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
			return slog.Attr{}
		}
		return a
	}})
}

func TestLinesAndTextKeepTheirOrder(t *testing.T) {
	var q Queue
	var d destination
	log := q.Logger(d.handler())
	log.With("a", 1).WithGroup("g").Info("one", "b", 2)
	q.Print(&d, "two\n")
	log.Debug("hidden")
	log.Info("three")
	if !q.Flush(time.Minute) || d.text.String() != "msg=one a=1 g.b=2\ntwo\nmsg=three\n" {
		t.Errorf("wrote %q", d.text.String())
	}
}

func TestAStalledReaderCostsLinesAndNoTime(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		q := Queue{Important: func(r slog.Record) bool { return r.Message == "audit" }}
		d := destination{resume: make(chan struct{})}
		log := q.Logger(d.handler())
		log.Info("first")
		synctest.Wait()
		for range capacity + 7 {
			log.Warn("flood")
		}
		for range capacity + 2 {
			log.Warn("audit")
		}
		start := time.Now()
		if q.Flush(time.Second) || time.Since(start) != time.Second || q.Dropped() != 9 {
			t.Errorf("flushed after %v, with %d dropped", time.Since(start), q.Dropped())
		}

		close(d.resume)
		q.Flush(time.Second)
		for text, want := range map[string]int{"msg=flood": capacity, "msg=audit": capacity, "dropped=": 1, "dropped=9\n": 1} {
			if got := strings.Count(d.text.String(), text); got != want {
				t.Errorf("%q was written %d times, want %d", text, got, want)
			}
		}
	})
}

func TestLinesLostToAnAbsentReaderAreReportedToTheNext(t *testing.T) {
	var q Queue
	d := destination{broken: true}
	log := q.Logger(d.handler())
	log.Info("lost")
	log.Info("lost")
	q.Flush(time.Minute)
	d.broken = false
	log.Info("back")
	q.Flush(time.Minute)
	if got := d.text.String(); q.Dropped() != 2 || !strings.HasPrefix(got, "msg=back\n") || !strings.HasSuffix(got, "dropped=2\n") {
		t.Errorf("%d dropped; wrote %q", q.Dropped(), got)
	}
}

type handlerFunc struct {
	slog.Handler
	handle func(context.Context)
}

func (h handlerFunc) Handle(ctx context.Context, _ slog.Record) error {
	h.handle(ctx)
	return nil
}

func TestAHandlerGetsTheContextsValuesAndMayPanic(t *testing.T) {
	type key struct{}
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "trace"))
	cancel()
	var q Queue
	var got any
	q.Logger(handlerFunc{new(destination).handler(), func(ctx context.Context) {
		if ctx.Err() == nil {
			got = ctx.Value(key{})
		}
		panic("in the handler")
	}}).InfoContext(ctx, "line")
	if !q.Flush(time.Minute) || got != "trace" || q.Dropped() != 1 {
		t.Errorf("got %v, with %d dropped", got, q.Dropped())
	}
}

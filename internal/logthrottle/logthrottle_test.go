package logthrottle

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

func TestAFloodOfWarningsIsOneLineASecond(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		var book strings.Builder
		log := New(slog.New(slog.NewJSONHandler(&book, nil)))
		for range 1001 {
			log.Warn("again")
			time.Sleep(time.Millisecond)
		}
		if lines := book.String(); strings.Count(lines, "\n") != 2 || !strings.Contains(lines, `"omitted":999`) {
			t.Errorf("logged:\n%s", lines)
		}
	})
}

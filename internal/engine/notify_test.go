package engine

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

func TestNotifyWithNowhereToSendIsLoggedOnce(t *testing.T) {
	set, err := rules.Parse("policy.yaml", []byte("rules: [{name: r, algorithm: fixed_window, rate: 5/day, notify: 80%}]"))
	if err != nil {
		t.Fatal(err)
	}
	var log bytes.Buffer
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()
	e := New(Config{Limiter: limiter, Policy: rules.Fixed(set), Log: slog.New(slog.NewTextHandler(&log, nil))})
	for range 3 {
		if _, err := e.Decide(t.Context(), &rules.Request{}, Once); err != nil {
			t.Fatal(err)
		}
	}
	if strings.Count(log.String(), "no event is sent: give serve --events-url") != 1 {
		t.Errorf("the log is\n%s", &log)
	}
}

package agreement_test

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/events"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/server"
	"github.com/headgate/headgate/policy"
)

func TestEveryFrontEndSendsEvents(t *testing.T) {
	const secret = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX"
	p, err := policy.Parse("policy.yaml", []byte("rules: [{name: quota, key: header.x-user, algorithm: fixed_window, rate: 2/month, notify: 100%, block_for: 1h}]"))
	must(t, err)
	onNode := func(open func(*stage) sender) func(*stage, string) sender {
		return func(st *stage, url string) sender {
			receiver, err := events.NewReceiver(url, secret)
			must(st.T, err)
			sender := events.StartUntil(st.Context(), st.limiter, receiver)
			st.node = server.NewNode(server.NodeConfig{Limiter: st.limiter, Policy: (*rules.Live)(p), Log: slog.New(slog.DiscardHandler), Events: sender})
			return open(st)
		}
	}
	for name, open := range map[string]func(st *stage, url string) sender{
		"httplimit": func(st *stage, url string) sender {
			return throughMiddleware(httplimit.Policy(st.limiter, p, httplimit.WithEvents(st.Context(), url, secret)))
		},
		"grpclimit": func(st *stage, url string) sender {
			return throughInterceptors(grpclimit.Policy(st.limiter, p, grpclimit.WithEvents(st.Context(), url, secret)))
		},
		"the proxy":        onNode(func(st *stage) sender { return throughMiddleware(st.node.Limit) }),
		"the decision API": onNode(func(st *stage) sender { return openAPI(st, true) }),
		"forward-auth":     onNode(openForwardAuth),
	} {
		t.Run(name, func(t *testing.T) {
			received := make(chan events.Event, 8)
			receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				var e events.Event
				_ = json.NewDecoder(r.Body).Decode(&e) // what it leaves empty fails the test
				received <- e
			}))
			defer receiver.Close()
			st := &stage{T: t, limiter: headgate.New(headgate.Config{Clock: func() time.Time { return time.Unix(1e9, 0) }})}
			defer st.limiter.Close()
			send := open(st, receiver.URL)
			next := func(kind string) {
				t.Helper()
				const sha256OfA = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"
				select {
				case e := <-received:
					if e.Type != kind || e.Rule != "quota" || e.Key != rules.Mask("a") || e.SHA256 != sha256OfA || e.Limit != 2 {
						t.Errorf("got %+v, want %s", e, kind)
					}
				case <-time.After(time.Minute):
					t.Fatal("no event of the type " + kind)
				}
			}
			st.wantAnswers(send, "a a", served, served)
			next(events.ThresholdReached)
			st.wantAnswers(send, "a a", limited, limited)
			next(events.LockoutStarted)
		})
	}
}

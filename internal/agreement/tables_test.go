package agreement_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/admin"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/server"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

const tablePolicy = `
tables:
  user: {url: "http://127.0.0.1:1/users", by: header.x-user, column: user}
rules:
  - {name: site, algorithm: sliding_log, rate: 5/hour}
  - name: tenant
    key: table.user.tenant
    algorithm: sliding_log
    rate: 2/hour
    overrides: [{match: {table.user.plan: pro}, rate: 3/hour}]
`

// A tableSource stands in for the network, as sockets cannot run on virtual time. It is down while it has no text.
type tableSource struct{ text atomic.Value }

func serveTable(t *testing.T) *tableSource {
	source := new(tableSource)
	http.DefaultClient.Transport = source
	t.Cleanup(func() { http.DefaultClient.Transport = nil })
	return source
}

func (s *tableSource) RoundTrip(*http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if text, up := s.text.Load().(string); up {
		fmt.Fprint(w, text)
	} else {
		w.WriteHeader(http.StatusBadGateway)
	}
	return w.Result(), nil
}

// tableNode starts a node that follows tablePolicy's table.
func tableNode(t *testing.T, store *remotetest.Node) (*stage, *policy.Policy) {
	path := filepath.Join(t.TempDir(), "policy.yaml")
	must(t, os.WriteFile(path, []byte(tablePolicy), 0o600))
	live, err := rules.Open(path)
	must(t, err)
	st := &stage{T: t, limiter: headgate.New(headgate.Config{Store: store, Timeout: storeTimeout})}
	t.Cleanup(func() { st.limiter.Close() })
	st.agent = ops.Of(st.limiter)
	st.node = server.NewNode(server.NodeConfig{Limiter: st.limiter, Policy: live, Log: slog.New(slog.DiscardHandler), Agent: st.agent})
	go st.node.FollowTables(t.Context(), nil)
	return st, (*policy.Policy)(live)
}

func (st *stage) callAPI(method, route string) *httptest.ResponseRecorder {
	return call(st.Context(), st.node.API("", func() bool { return true }), method, route, "")
}

func (st *stage) wantAnswers(send sender, users string, want ...answer) {
	st.Helper()
	for i, user := range strings.Fields(users) {
		if got := send(st.Context(), user, func() int { return http.StatusOK }); got != want[i] {
			st.Fatalf("request %d of %q is %s, want %s", i+1, users, got, want[i])
		}
	}
}

func TestEveryFrontEndFollowsATable(t *testing.T) {
	for name, open := range map[string]func(*stage, *policy.Policy) sender{
		"httplimit":        func(st *stage, p *policy.Policy) sender { return throughMiddleware(httplimit.Policy(st.limiter, p)) },
		"grpclimit":        func(st *stage, p *policy.Policy) sender { return throughInterceptors(grpclimit.Policy(st.limiter, p)) },
		"the proxy":        func(st *stage, _ *policy.Policy) sender { return throughMiddleware(st.node.Limit) },
		"the decision API": func(st *stage, _ *policy.Policy) sender { return openAPI(st, true) },
		"forward-auth":     func(st *stage, _ *policy.Policy) sender { return openForwardAuth(st) },
	} {
		t.Run(name, func(t *testing.T) {
			source := serveTable(t)
			testenv.OnVirtualTime(t, func(t *testing.T) {
				t.Cleanup(func() { time.Sleep(10 * time.Second) })
				database := &remotetest.Database{}
				st, p := tableNode(t, database.NewNode(t, nil))
				other, _ := tableNode(t, database.NewNode(t, nil))
				send := open(st, p)

				st.wantAnswers(send, "a a a", unavailable, unavailable, unavailable)
				if w := st.callAPI("GET", "/readyz"); w.Code != http.StatusServiceUnavailable || p.Ready() == nil {
					t.Fatalf("ready without its table: %s", w.Body)
				}
				source.text.Store("user,tenant,plan\na,acme,free\nb,acme,free\n")
				time.Sleep(5 * time.Second)
				if w := st.callAPI("GET", "/readyz"); w.Code != http.StatusOK || p.Ready() != nil {
					t.Fatalf("not ready with its table: %s", w.Body)
				}
				st.wantAnswers(send, "a b a", served, served, limited)

				source.text.Store("user,tenant,plan\na,acme,pro\nb,acme,pro\n")
				if w := other.callAPI("POST", "/v1/refresh"); w.Body.String() != `{"scope":"fleet","tables":1}`+"\n" {
					t.Fatalf("%d %s", w.Code, w.Body)
				}
				time.Sleep(2 * time.Second)
				st.wantAnswers(send, "a b stranger", served, limited, served)
			})
		})
	}
}

func TestARefreshDuringAnOutageReachesTheFleetAfterIt(t *testing.T) {
	source := serveTable(t)
	source.text.Store("user,tenant,plan\n")
	testenv.OnVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(10 * time.Second) })
		database := &remotetest.Database{}
		store := database.NewNode(t, nil)
		asked, _ := tableNode(t, store)
		other, _ := tableNode(t, database.NewNode(t, nil))
		rowsAfterAWhile := func() (rows [2]int) {
			time.Sleep(3 * time.Second)
			for i, st := range []*stage{asked, other} {
				rows[i] = st.node.Engine.Policy().Tables()[0].Status().Rows.Len()
			}
			return rows
		}
		rowsAfterAWhile()
		store.Set(remotetest.Faults{Down: true})
		source.text.Store("user,tenant,plan\na,acme,free\n")
		if code, rows := asked.callAPI("POST", "/v1/refresh").Code, rowsAfterAWhile(); code != http.StatusServiceUnavailable || rows != [2]int{1, 0} {
			t.Errorf("during the outage: status %d, rows %v", code, rows)
		}
		store.Set(remotetest.Faults{})
		if rows := rowsAfterAWhile(); rows != [2]int{1, 1} || len(other.agent.Changes()) != 0 {
			t.Errorf("after it: rows %v, changes %v", rows, other.agent.Changes())
		}
	})
}

func TestANewNodeIsNotRefreshedByAnOldCall(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(10 * time.Second) })
		database := &remotetest.Database{}
		join := func() *ops.Agent {
			limiter := headgate.New(headgate.Config{Store: database.NewNode(t, nil)})
			t.Cleanup(func() { limiter.Close() })
			return ops.Of(limiter)
		}
		called := time.Now()
		join().AskForRefresh(t.Context())
		time.Sleep(time.Minute)
		if heard := join().RefreshAsked().Sub(called); heard < 0 || heard > 10*time.Second {
			t.Errorf("the call is dated %v after it was made", heard)
		}
	})
}

func TestOperatorsCanExplainAndSwitchOffARuleThatWaitsForItsTable(t *testing.T) {
	serveTable(t)
	testenv.OnVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(10 * time.Second) })
		st, _ := tableNode(t, (&remotetest.Database{}).NewNode(t, nil))
		st.admin = admin.Config{Token: "token", Engine: st.node.Engine, Agent: st.agent, Log: st.node.Log}
		st.target = func(limit, user string) (string, string) { return limit, user }
		synctest.Wait()
		got := call(t.Context(), admin.Handler(st.admin), "POST", "/v1/explain", `{"headers": {"x-user": "a"}}`, "Authorization", "Bearer token").Body.String()
		if !strings.Contains(got, `"Refused by tenant."`) || !strings.Contains(got, "has yet to load on this node: http://127.0.0.1:1/users: answered 502") {
			t.Errorf("explain says %s", got)
		}
		st.apply(change{route: "rule", limit: "tenant", terms: `"mode": "shadow"`})
		st.wantAnswers(throughMiddleware(st.node.Limit), "a", served)
	})
}

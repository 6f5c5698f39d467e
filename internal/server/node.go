package server

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/events"
	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/logthrottle"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/proxy"
	"github.com/headgate/headgate/internal/rules"
)

// NodeConfig holds a Node's parts.
type NodeConfig struct {
	Limiter *headgate.Limiter
	Policy  *rules.Live
	Log     *slog.Logger
	// Version is the program's, for the metrics.
	Version string
	// Agent is as in [engine.Config], and may be nil.
	Agent *ops.Agent
	// Observers hear of each verdict, after the node's own.
	Observers []engine.Observer
	// Events may be nil.
	Events *events.Sender
}

// A Node is what every listener of one server shares: an engine whose verdicts
// and reloads are measured and logged.
type Node struct {
	Engine  *engine.Engine
	Metrics *Metrics
	Log     *slog.Logger

	policy  *rules.Live
	proxies bool // set by Limit, before the node serves

	addsCredentials     atomic.Bool
	checkedForStrangers atomic.Pointer[rules.Set]
}

// NewNode returns a Node. It starts no goroutine.
func NewNode(config NodeConfig) *Node {
	n := &Node{Metrics: newMetrics(config), Log: config.Log, policy: config.Policy}
	var observers []engine.Observer
	if n.Log.Enabled(context.Background(), slog.LevelDebug) {
		observers = append(observers, n.logRefusals)
	}
	observers = append(observers, config.Observers...)
	var notifier engine.Notifier
	if config.Events != nil {
		notifier = config.Events
		n.Metrics.Registry.MustRegister(eventState{config.Events})
	}
	n.Engine = engine.New(engine.Config{Limiter: config.Limiter, Policy: config.Policy, Agent: config.Agent, Observers: observers, Log: n.Log, Notifier: notifier})
	return n
}

func (n *Node) logRefusals(ctx context.Context, v *engine.Verdict) {
	for i := range v.Rules {
		if r := &v.Rules[i]; !r.Allowed {
			n.Log.DebugContext(ctx, "refused", "rule", r.Rule.Name, "mode", r.Mode.String(), "key", v.Counter(r).Keyspace.MaskKey(r.Key),
				"reason", r.Reason, "retry_after", r.RetryAfter.String())
		}
	}
}

// Limit returns a handler that passes to next the requests that the policy admits.
func (n *Node) Limit(next http.Handler) http.Handler {
	n.proxies = true
	gate := &httpgate.Gate{Engine: n.Engine, Next: next, Logger: logthrottle.New(n.Log)}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n.dropNominated(r.Header)
		gate.ServeHTTP(w, r)
	})
}

// NewProxy returns a proxy to upstream that trusts the policy's proxies, and
// reports to the node's log and metrics.
func (n *Node) NewProxy(upstream string, options proxy.Options) (*proxy.Proxy, error) {
	options.Trusts = func(peer netip.Addr) bool { return n.Engine.Policy().Trusts(peer) }
	options.Policy, options.OnFailure, options.Log = n.Engine.Policy, n.Metrics.upstreamFailures.Inc, n.Log
	return proxy.New(upstream, options)
}

// dropNominated removes the headers that Connection names, which the upstream
// will not get: a client could otherwise show the rules a fresh key each time,
// and the upstream none. Those that are meant for this hop stay.
func (n *Node) dropNominated(h http.Header) {
	for _, line := range h["Connection"] {
		for name := range strings.SplitSeq(line, ",") {
			switch name = http.CanonicalHeaderKey(strings.TrimSpace(name)); name {
			case "Connection", "Upgrade", "Te", n.policy.Current().ClientIPHeader():
			default:
				delete(h, name)
			}
		}
	}
}

// LogPolicyWarnings logs what the policy in force says and this node cannot act on.
// It also begins to load the policy's keys for JWTs, so that a failure shows before any request.
func (n *Node) LogPolicyWarnings(ctx context.Context) {
	set := n.policy.Current()
	if keys := set.JWTKeys(); keys != nil {
		keys.Start(n.Log)
	}
	n.warnOfStrangers(set)
	n.Engine.WarnOfNoNotifier(set)
	if set.LogWarnings(ctx, n.Log); n.proxies {
		set.WarnOfMissingAttrs(ctx, n.Log)
	}
	n.warnOfUnkeptTotals(ctx, set)
}

// WatchPolicy reloads the policy when its file changes and on each signal,
// until ctx ends.
func (n *Node) WatchPolicy(ctx context.Context, signals <-chan os.Signal) {
	n.policy.Watch(ctx, signals, func(inForce *rules.Set, err error) {
		engine.HooksOf(n.policy).Reloaded(err)
		if err != nil {
			n.Log.Error("policy not reloaded; the last good one stays in force", "version", inForce.Version, "error", err)
			return
		}
		n.Log.Info("policy reloaded", "version", inForce.Version, "rules", len(inForce.Rules))
		n.LogPolicyWarnings(ctx)
	})
}

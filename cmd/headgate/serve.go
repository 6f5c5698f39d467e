package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/pgquery"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/server"
	"github.com/headgate/headgate/internal/tracing"
)

type serveCmd struct {
	Policy string `placeholder:"FILE" help:"The policy, reloaded when it changes. Without one: 60 a minute, burst 10, for each address."`

	Traffic trafficFlags `embed:"" group:"Limited traffic:"`
	API     apiFlags     `embed:"" group:"Decision API, forward-auth, health and metrics:"`
	Metrics metricsFlags `embed:"" group:"Decision API, forward-auth, health and metrics:"`
	Envoy   envoyFlags   `embed:"" group:"Envoy's rate limit service:"`
	Admin   adminFlags   `embed:"" group:"Console and admin API:"`
	Store   storeFlags   `embed:"" group:"Store:"`
	Events  eventsFlags  `embed:"" group:"Events:"`

	ClientTimeout time.Duration `group:"Process:" default:"1m" help:"How long a client may stall while it sends a body or reads a response. 0 is no limit."`
	DrainDelay    time.Duration `group:"Process:" default:"0s" help:"After SIGTERM, how long to go on serving while /readyz fails."`
	DrainTimeout  time.Duration `group:"Process:" default:"25s" help:"How long requests in flight then have to finish."`
	LogFormat     string        `group:"Process:" default:"text" enum:"text,json" help:"text or json."`
	LogLevel      slog.Level    `group:"Process:" default:"info" help:"debug, info, warn or error. debug logs each refusal."`

	// atStart, unless nil, writes the first lines of the log.
	atStart func(*serveLog)
}

// serving is what a part of the server needs in order to add its listeners.
type serving struct {
	*server.Node
	listeners *server.Group
	// ctx ends once the listeners have drained.
	ctx context.Context
	// stopping ends when the listeners begin to drain.
	stopping context.Context
	// agent is nil on a node that no operator can reach, and locateEnvoy on one without an Envoy config.
	agent       *ops.Agent
	locateEnvoy func(string) (ops.Counter, bool)
	// tracer is nil unless the OTEL_* variables ask for spans.
	tracer *tracing.Tracer
	// envoyHealthy is nil on a node without Envoy's service.
	envoyHealthy func() bool
	// print writes a line to standard error, outside the log.
	print func(string)
}

func (c *serveCmd) Validate() error {
	if min(c.ClientTimeout, c.DrainDelay, c.DrainTimeout, c.Traffic.UpstreamTimeout) < 0 {
		return errors.New("--client-timeout, --upstream-timeout, --drain-delay and --drain-timeout cannot be negative")
	}
	return nil
}

func (c *serveCmd) Run(ctx context.Context, std streams) error {
	defer raiseHeapFloor()()
	log := c.openLog(std.stderr)
	defer log.close()
	if c.atStart != nil {
		c.atStart(log)
	}
	if err := c.serve(ctx, log); err != nil {
		log.print(complaint(err))
		return exitFailure
	}
	return nil
}

func (c *serveCmd) serve(ctx context.Context, output *serveLog) (err error) {
	log := output.Logger
	policy, err := c.openPolicy()
	if err != nil {
		return err
	}
	tracer, err := tracing.FromEnv(ctx, thisBuild().Version, log)
	if err != nil {
		return err
	}
	defer tracer.Close()
	limiter, store, err := c.Store.open(log)
	if err != nil {
		return err
	}
	if store != nil {
		defer func() {
			if closeErr := store.close(); errors.Is(closeErr, errStateUnsaved) {
				err = errors.Join(err, closeErr)
			}
		}()
	}
	defer closeLimiter(limiter, log)
	sender, err := c.Events.start(limiter, log)
	if err != nil {
		return err
	}
	if sender != nil {
		defer sender.Close()
	}

	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	agent := c.Admin.agent(lifetime, limiter)
	s := &serving{
		Node:      server.NewNode(server.NodeConfig{Limiter: limiter, Policy: policy, Agent: agent, Events: sender, Log: log, Version: thisBuild().Version, Observers: tracer.Observers()}),
		listeners: &server.Group{Log: log, ClientTimeout: c.ClientTimeout, DrainDelay: c.DrainDelay, DrainTimeout: c.DrainTimeout},
		ctx:       lifetime,
		stopping:  ctx,
		agent:     agent,
		tracer:    tracer,
		print:     output.print,
	}
	s.Metrics.Registry.MustRegister(output.droppedMetric())
	for _, add := range []func(*serving) error{c.Traffic.add, c.API.add, c.Metrics.add, c.Envoy.add, c.Admin.add, c.Events.add} {
		if err := add(s); err != nil {
			return err
		}
	}
	s.LogPolicyWarnings(ctx)
	if store != nil && store.follow != nil {
		store.follow(s)
	}
	go s.WatchPolicy(s.ctx, s.hangups())
	go s.FollowTables(s.ctx, s.hangups())
	log.Info("starting", "version", thisBuild().Version, "policy", policy.Current().Version, "rules", len(policy.Current().Rules))
	return s.listeners.Run(ctx)
}

func (c *serveCmd) openPolicy() (*rules.Live, error) {
	if c.Policy == "" {
		return rules.Fixed(rules.Default()), nil
	}
	policy, err := rules.OpenWith(c.Policy, pgquery.Run)
	if err != nil {
		return nil, fmt.Errorf("cannot use the policy:\n%w", err)
	}
	return policy, nil
}

// hangups returns a new channel that receives each SIGHUP.
func (s *serving) hangups() <-chan os.Signal {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP)
	context.AfterFunc(s.ctx, func() { signal.Stop(signals) })
	return signals
}

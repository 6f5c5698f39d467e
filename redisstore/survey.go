package redisstore

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// One address may be a server, a Cluster's node or a proxy over many servers, and a
// proxy does not say which. A survey finds out by what happens to scripts. The
// heartbeat has just written this node into the fleet's key, so a script that finds
// it there has run on that key's server.

// A layout is how the keys behind a link are spread. Only on oneServer may a script
// use the counters of several keys.
type layout int32

const (
	unknownLayout layout = iota // treated as shardedByName, which is right everywhere
	oneServer
	shardedByTag  // names with the same {tag} are on one server
	shardedByName // or may not be
)

const (
	surveyEvery      = time.Minute
	surveyRetry      = time.Second
	firstSurveyLimit = time.Second

	// Two servers of equal weight pass for one once in 2^spreadProbes surveys.
	spreadProbes, tagProbes = 64, 16

	// surveyScript goes where KEYS[1] does, and gives the node's score in the fleet KEYS[2].
	surveyScript = `return KEYS[2] and redis.call('ZSCORE', KEYS[2], ARGV[1]) or ''`
)

var errRandomProxy = errors.New("one key's calls went to several servers")

// findings are what surveys and failed calls have shown of a link.
type findings struct {
	spread     atomic.Int32 // a layout
	random     atomic.Bool  // the proxy picks a server at random
	redirected atomic.Bool  // the server has named another for some key
	surveyAt   time.Time    // the heartbeat's own
}

func (f *findings) layout() layout     { return layout(f.spread.Load()) }
func (f *findings) setLayout(l layout) { f.spread.Store(int32(l)) }

// fault is set while no call could be counted right.
func (f *findings) fault() error {
	if f.random.Load() {
		return withRemedy(remedyRandomProxy, errRandomProxy)
	}
	return nil
}

// learnFrom reports whether a failed call has shown something that later calls will allow for.
func (l *link) learnFrom(err error) bool {
	if l.plain == nil || !redirected(err) && !crossesSlots(err) {
		return false
	}
	if redirected(err) && !l.proxy {
		l.redirected.Store(true)
	}
	return l.spread.CompareAndSwap(int32(oneServer), int32(shardedByTag))
}

// failsSomeKeys reports an error of one server behind a proxy. It must not open the
// breaker, which stands for them all.
func (l *link) failsSomeKeys(err error) bool {
	if l.plain == nil || !isReply(err) || l.remedyFor(err) != "" {
		return false
	}
	switch l.layout() {
	case oneServer:
		return false
	case unknownLayout:
		return l.proxy || lostBehindProxy(err)
	}
	return true
}

// awaitFirstSurvey lets a Store's first calls be as atomic as its later ones.
func (d *driver) awaitFirstSurvey() {
	if d.link.Load().layout() == unknownLayout {
		select {
		case <-d.firstSurvey:
		case <-time.After(firstSurveyLimit):
		}
	}
}

// surveyIfDue must follow a heartbeat of node that succeeded.
func (d *driver) surveyIfDue(ctx context.Context, l *link, node string) {
	if l.plain == nil || time.Now().Before(l.surveyAt) {
		return
	}
	l.surveyAt = time.Now().Add(surveyRetry)
	found, err := d.survey(ctx, l, node)
	l.random.Store(errors.Is(err, errRandomProxy) || err != nil && l.random.Load())
	if err != nil {
		d.report(l.remedyFor(err), err)
		return
	}
	l.surveyAt = time.Now().Add(surveyEvery)
	switch before := l.layout(); found {
	case before:
	case oneServer:
		// A proxy may have, or have had, more servers than it has now.
		if !l.proxy && before == unknownLayout {
			l.setLayout(oneServer)
		}
	default:
		l.setLayout(found)
		d.announce(l, found)
	}
}

func (d *driver) announce(l *link, found layout) {
	if !l.proxy && !l.redirected.Load() {
		d.logger.Info("the address is sharded or in cluster mode, so each script keeps to one key; for a proxy, write redis+proxy://", "server", l.name)
	}
	if found == shardedByName {
		d.logger.Warn(`the proxy does not hash by tag (twemproxy's hash_tag: "{}", Envoy's enable_hashtagging). `+
			"Limits are exact without that, as each script names its server's key first, but turning it on later starts fresh counters", "server", l.name)
	}
}

func (d *driver) survey(ctx context.Context, l *link, node string) (layout, error) {
	fleet, pipeline := d.names.fleet(), l.client.Pipeline()
	probes := func(count int, keys func(i int) []string) (commands []*redis.Cmd) {
		for i := range count {
			commands = append(commands, pipeline.Eval(ctx, surveyScript, keys(i), node))
		}
		return commands
	}
	same := probes(tagProbes, func(int) []string { return []string{fleet, fleet} })
	tagged := probes(tagProbes, func(i int) []string { return []string{d.names.probe(fleet, i), fleet} })
	spread := probes(spreadProbes, func(i int) []string { return []string{d.names.probe("", i), fleet} })
	// A Cluster's node refuses two slots before it would redirect, so these have one key.
	single := probes(tagProbes, func(i int) []string { return []string{d.names.probe("", i)} })
	if _, err := pipeline.Exec(ctx); err != nil && !isReply(err) {
		return unknownLayout, err
	}

	for _, probe := range same {
		if probe.Err() != nil {
			return unknownLayout, probe.Err()
		}
	}
	score := same[0].Val()
	// A probe that failed reached a server that is down, or was refused for its slots.
	elsewhere := func(probe *redis.Cmd) bool { return probe.Val() != score }
	switch {
	case slices.ContainsFunc(same, elsewhere):
		return unknownLayout, errRandomProxy
	case score == "":
		return unknownLayout, errors.New("the heartbeat is gone")
	}
	for _, probe := range slices.Concat(tagged, spread) {
		if err := probe.Err(); err != nil && !crossesSlots(err) && !lostBehindProxy(err) && l.layout() == oneServer {
			return unknownLayout, err // a server that turned busy halfway has not become several
		}
	}
	if !l.proxy && slices.ContainsFunc(single, func(probe *redis.Cmd) bool { return redirected(probe.Err()) }) {
		l.redirected.Store(true)
	}
	switch {
	case slices.ContainsFunc(tagged, elsewhere):
		return shardedByName, nil
	case slices.ContainsFunc(spread, elsewhere):
		return shardedByTag, nil
	}
	return oneServer, nil
}

package redisstore_test

import (
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

// wantRemedy expects the remedy in the log before any call is made, and then in a call's error.
func wantRemedy(t *testing.T, url, remedy string) {
	t.Helper()
	var log journal
	node := nodeOn(t, open(t, url, redisstore.Options{Logger: log.logger()}))
	if !testenv.Poll(func() bool { return log.count("level=ERROR") > 0 && log.count(remedy) > 0 }) {
		t.Fatalf("%s: want %q in the log:\n%s", url, remedy, log.String())
	}
	err := node.Allow(t.Context(), roomy, "k").Err
	if err == nil && log.count("evalsha") > 0 {
		err = node.Allow(t.Context(), roomy, "k").Err // a script's first run is an EVAL
	}
	if err == nil || !strings.Contains(err.Error(), remedy) || strings.Contains(err.Error()+log.String(), "canary") {
		t.Errorf("%s: want %q and no password in %v, and in the log:\n%s", url, remedy, err, log.String())
	}
}

func TestAnErrorThatNoRetryCuresComesWithItsRemedy(t *testing.T) {
	t.Parallel()
	plain := redistest.Start(t, "user narrow on >canary ~other:* +@all", "user weak on >canary ~* +@all -evalsha", "user nomget on >canary ~* +@all -mget -get")
	locked, oneOfCluster := redistest.Start(t, "requirepass hunter2"), redistest.StartClusterOfOne(t)
	for url, remedy := range map[string]string{
		"redis://:canary@" + locked.Addr:         "password is wrong",
		"redis+cluster://:canary@" + locked.Addr: "password is wrong",
		locked.URL():                             "needs a password",
		"redis://:canary@" + plain.Addr:          "has no password",
		"redis://narrow:canary@" + plain.Addr:    "ACL rule",
		"redis://weak:canary@" + plain.Addr:      "ACL rule",
		"redis://nomget:canary@" + plain.Addr:    "ACL rule",
		plain.URL() + "/99":                      "no such database",
		oneOfCluster.URL() + "/1":                "no such database",
		"redis+cluster://" + plain.Addr:          "not in cluster mode",

		redistest.Start(t, `rename-command EVALSHA ""`).URL():                  "commands in docs/redis.md",
		"redis://:canary@" + redistest.Start(t, `rename-command AUTH ""`).Addr: "commands in docs/redis.md",
		redistest.StartProxy(t, 2, "distribution: random").URL():               "ketama",
		"redis://" + redistest.StartProxy(t, 1).Addr + "/1":                    "redis+proxy://",
	} {
		t.Run(remedy, func(t *testing.T) { wantRemedy(t, url, remedy) })
	}
}

func TestACallersOwnClientAtTwemproxyIsToldWhatToWrite(t *testing.T) {
	t.Parallel()
	var log journal
	ownClient(t, redistest.StartProxy(t, 2).Addr, redisstore.Options{Logger: log.logger()})
	testenv.Await(t, "the remedy", func() bool { return log.count("redisstore.Open with redis+proxy://") > 0 })
}

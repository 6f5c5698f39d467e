package redisstore

import (
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

func redirected(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked
}

// unrunCodes start the errors that Redis gives before a script has written anything.
var unrunCodes = []string{
	"ASK", "BUSY", "CLUSTERDOWN", "CROSSSLOT", "LOADING", "MASTERDOWN", "MISCONF", "MOVED",
	"NOAUTH", "NOPERM", "NOREPLICAS", "NOSCRIPT", "OOM", "READONLY", "TRYAGAIN", "WRONGPASS",
	"Connection refused", "no upstream host", // from proxies
}

// refusedUnrun is false for any other error, such as a proxy's own timeout.
func refusedUnrun(err error) bool {
	return redis.IsReadOnlyError(err) || slices.ContainsFunc(unrunCodes, func(code string) bool { return hasCode(err, code) })
}

// hasCode also finds the code of a command that failed within a script on Redis 6.2,
// which reports "ERR Error running script (...): @user_script: 1: -OOM ...".
func hasCode(err error, code string) bool {
	return redis.HasErrorPrefix(err, code) || redis.HasErrorPrefix(err, "Error running script") && mentions(err, ": -"+code+" ")
}

// lostBehindProxy reports whether a proxy says that it cannot reach a key's server:
// twemproxy gives the text of a system error, and Envoy has two of its own.
func lostBehindProxy(err error) bool {
	return isReply(err) && mentions(err, "ERR Connection", "ERR Broken pipe", "ERR No route", "ERR Host is down", "no upstream host", "upstream failure")
}

// isReply tells an error that the other end sent from one of the connection.
func isReply(err error) bool {
	_, reply := errors.AsType[redis.Error](err)
	return reply
}

func mentions(err error, texts ...string) bool {
	message := err.Error()
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(message, text) })
}

func crossesSlots(err error) bool { return redis.HasErrorPrefix(err, "CROSSSLOT") }

package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/remote"
)

func redirected(err error) bool {
	_, moved := redis.IsMovedError(err)
	_, asked := redis.IsAskError(err)
	return moved || asked
}

// unrunCodes start the errors that Redis gives before a script has written anything.
var unrunCodes = []string{
	"ASK", "BUSY", "CLUSTERDOWN", "CROSSSLOT", "LOADING", "MASTERDOWN", "MISCONF", "MOVED",
	"NOAUTH", "NOPERM", "NOREPLICAS", "NOSCRIPT", "OOM", "READONLY", "TRYAGAIN",
}

// refusedUnrun is false for any other error, such as a proxy's own timeout.
func refusedUnrun(err error) bool {
	return redis.IsReadOnlyError(err) || slices.ContainsFunc(unrunCodes, func(code string) bool { return redis.HasErrorPrefix(err, code) })
}

func explain(err error, oneServer bool) error {
	switch {
	case oneServer && (redirected(err) || redis.HasErrorPrefix(err, "CROSSSLOT")):
		return fmt.Errorf("the server is part of a Cluster, so its URL must start with redis+cluster://: %w", err)
	case errors.Is(err, context.DeadlineExceeded):
		return remote.ErrTimeout // not to be taken for the caller's own deadline
	}
	return err
}

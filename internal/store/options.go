package store

import (
	"context"
	"time"
)

// Options change how a limiter calls a shared store. They travel in a context
// because only Headgate's own front ends may set them.
type Options struct {
	Patience   time.Duration
	DigestKeys bool
}

type optionsKey struct{}

// OptionsOf reads the options of a context.
func OptionsOf(ctx context.Context) Options {
	options, _ := ctx.Value(optionsKey{}).(Options)
	return options
}

// WithPatience has calls answered by the failure mode after d, if that is
// sooner than the limiter's timeout. Running out of patience does not count
// against the store.
func WithPatience(ctx context.Context, d time.Duration) context.Context {
	options := OptionsOf(ctx)
	options.Patience = d
	return context.WithValue(ctx, optionsKey{}, options)
}

// WithDigestKeys has the key of a call on one counter read as a [Shared.Digest].
func WithDigestKeys(ctx context.Context) context.Context {
	options := OptionsOf(ctx)
	options.DigestKeys = true
	return context.WithValue(ctx, optionsKey{}, options)
}

// SharedOf gives the shared store of a *headgate.Limiter, or nil if it has
// none. Package headgate sets it, to keep this access out of its API.
var SharedOf func(limiter any) Shared

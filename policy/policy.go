// Package policy loads a policy file: which limits apply to which requests, by
// what key and at what cost. Package httplimit enforces it.
//
// The file's format is described in docs/policy.md, and for editors in
// schema.json beside this package.
package policy

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/rules"
)

// A Policy is a set of rules that can be replaced while it is in use. It holds
// no counts: those live in a Limiter under the rules' names, and survive a
// reload. It is safe for concurrent use.
type Policy rules.Live

// Error holds every mistake in a policy in its field Problems, in file order.
// Its text has a line for each.
type Error = rules.Error

// Problem is one mistake in a policy. Its fields are File, Line (0 for the whole
// file), Field (a path such as "rules[2].burst") and Message.
type Problem = rules.Problem

// Load reads a policy in YAML or JSON. If the file can be read but is not
// valid, the error is an *[Error].
//
// A setting that is valid but can have no effect, such as a regular expression in a path, is
// logged to [slog.Default] as a warning, here and at each reload.
//
// It also loads the policy's tables. A bad table file is an error. For those that
// have a URL it waits up to ten seconds, and then goes on: see [Policy.Ready].
func Load(path string) (*Policy, error) {
	live, err := rules.Open(path)
	if err != nil {
		return nil, err
	}
	return (*Policy)(live).warn().loadURLs(), nil
}

// Parse is Load for a policy that is not in a file; name stands for it in errors,
// and the files of its tables are relative to name's directory.
func Parse(name string, data []byte) (*Policy, error) {
	set, err := rules.Parse(name, data)
	if err == nil {
		err = set.OpenJWTKeys(nil)
	}
	if err == nil {
		err = set.LoadTables(context.Background(), rules.TableOptions{FilesOnly: true})
	}
	if err != nil {
		return nil, err
	}
	return (*Policy)(rules.Fixed(set)).warn().loadURLs(), nil
}

// Default returns the built-in policy: 60 requests a minute, with a burst of
// 10, for each address.
func Default() *Policy { return (*Policy)(rules.Fixed(rules.Default())) }

func (p *Policy) live() *rules.Live {
	live := (*rules.Live)(p)
	if err := live.Check(); err != nil {
		panic("policy: " + err.Error())
	}
	return live
}

// Version is a short hash of the file that is in force. Processes that show the
// same version enforce the same rules.
func (p *Policy) Version() string { return p.live().Current().Version }

// Reload reads the file and the tables again now. After an error the last good
// version of each stays in force. A policy that did not come from Load has only its tables to read.
func (p *Policy) Reload() error {
	if err := (*rules.Live)(p).Check(); err != nil {
		return err
	}
	before, started := p.live().Current(), time.Now()
	err := p.live().Reload()
	engine.HooksOf(p.live()).Reloaded(err)
	if p.live().Current() != before {
		p.warn()
	}
	if tablesErr := p.loadTables(context.Background(), started); tablesErr != nil {
		return errors.Join(err, tablesErr)
	}
	return err
}

func (p *Policy) warn() *Policy {
	p.live().Current().LogWarnings(context.Background(), slog.Default())
	return p
}

// Watch reloads the policy within two seconds of each change to its file, and
// returns when ctx ends. It calls report with the outcome of each reload, as
// Reload would return it; a nil report logs to [slog.Default].
//
// It also keeps the policy's tables up to date, and logs their loads to slog.Default.
func (p *Policy) Watch(ctx context.Context, report func(error)) {
	p.live().FollowTables(ctx, logqueue.Default())
	p.live().Watch(ctx, nil, func(inForce *rules.Set, err error) {
		engine.HooksOf(p.live()).Reloaded(err)
		if err == nil {
			inForce.LogWarnings(ctx, logqueue.Default())
		}
		switch {
		case report != nil:
			report(err)
		case err != nil:
			logqueue.Default().ErrorContext(ctx, "policy not reloaded", "version", inForce.Version, "error", err)
		default:
			logqueue.Default().InfoContext(ctx, "policy reloaded", "version", inForce.Version)
		}
	})
}

package main

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/events"
	"github.com/headgate/headgate/internal/store"
)

type eventsFlags struct {
	EventsURL        string `name:"events-url" placeholder:"URL" help:"Post an event here when a key reaches a share in a rule's notify, or is locked out."`
	EventsSecret     string `placeholder:"SECRET" help:"Sign events with this Standard Webhooks secret: whsec_, then base64."`
	EventsSecretFile string `placeholder:"FILE" help:"Read --events-secret from a file, and follow its changes."`

	receiver *events.Receiver
	secret   string
}

// start returns nil without --events-url.
func (f *eventsFlags) start(limiter *headgate.Limiter, log *slog.Logger) (_ *events.Sender, err error) {
	switch f.secret, err = readSecret("events-secret", f.EventsSecret, f.EventsSecretFile); {
	case err != nil:
		return nil, err
	case f.EventsURL == "":
		if f.secret != "" {
			log.Warn("--events-secret has no effect without --events-url")
		}
		return nil, nil
	case f.secret == "":
		return nil, errors.New(`--events-url needs --events-secret or --events-secret-file; make a secret with: echo "whsec_$(openssl rand -base64 32)"`)
	}
	if f.receiver, err = events.NewReceiver(f.EventsURL, f.secret); err != nil {
		return nil, fmt.Errorf("--events-url and --events-secret: %w", err)
	}
	if store.SharedOf(limiter) == nil && limiter.Stats().Nodes > 1 {
		log.Warn("with --nodes and no shared store a node sees only its share of a quota, so notify cannot tell when a key reaches a threshold")
	}
	if store.SharedOf(limiter) == nil && store.KeptOf(limiter) == nil {
		log.Warn("undelivered events are kept only in memory: give --state, --redis or --postgres to keep them across a restart")
	}
	return events.Start(limiter, f.receiver, log), nil
}

func (f *eventsFlags) add(s *serving) error {
	if f.receiver != nil {
		s.follow(secretFile("events-secret", f.EventsSecretFile, f.secret), f.receiver.SetSecret)
	}
	return nil
}

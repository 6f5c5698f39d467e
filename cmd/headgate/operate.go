package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/user"
	"regexp"
	"strconv"
	"time"

	"github.com/headgate/headgate/internal/admin"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/tlsfiles"
)

// operatorFlags say how a command reaches a node's admin listener, and how it prints.
type operatorFlags struct {
	Admin           string          `required:"" placeholder:"ADDR" help:"The --admin address or URL of any node."`
	Token           adminTokenFlags `embed:""`
	AdminCA         string          `name:"admin-ca" placeholder:"FILE" help:"Use TLS, and trust these authorities in place of the system's."`
	AdminClientCert string          `placeholder:"FILE" help:"Use TLS, with this client certificate."`
	AdminClientKey  string          `placeholder:"FILE" help:"The client certificate's private key."`
	JSON            bool            `name:"json" help:"Print the answer as JSON."`

	postQuery url.Values
}

func (f *operatorFlags) client() (*admin.Client, error) {
	token, err := f.Token.read()
	if err != nil {
		return nil, err
	}
	if token == "" {
		return nil, errors.New("give the node's token in HEADGATE_ADMIN_TOKEN, --admin-token-file or --admin-token")
	}
	secure, err := f.tlsConfig()
	if err != nil {
		return nil, err
	}
	client, err := admin.NewClient(f.Admin, token, secure)
	if err != nil {
		return nil, fmt.Errorf("--admin %w", err)
	}
	return client, nil
}

func (f *operatorFlags) tlsConfig() (config *tls.Config, err error) {
	if f.AdminCA+f.AdminClientCert+f.AdminClientKey == "" {
		return nil, nil
	}
	config = &tls.Config{}
	if f.AdminCA != "" {
		if config.RootCAs, err = tlsfiles.ReadAuthorities(f.AdminCA); err != nil {
			return nil, fmt.Errorf("--admin-ca: %w", err)
		}
	}
	if f.AdminClientCert+f.AdminClientKey != "" {
		pair, err := tls.LoadX509KeyPair(f.AdminClientCert, f.AdminClientKey)
		if err != nil {
			return nil, fmt.Errorf("--admin-client-cert and --admin-client-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// ask calls a route, with a query or else a body, and prints the answer.
func ask[Answer any](ctx context.Context, f *operatorFlags, std streams, route string, request any, write func(io.Writer, *Answer)) error {
	client, err := f.client()
	if err != nil {
		return err
	}
	defer client.Close()
	var answer Answer
	if query, ok := request.(url.Values); ok {
		err = client.Get(ctx, route, query, &answer)
	} else {
		err = client.Post(ctx, route, f.postQuery, request, &answer)
	}
	switch {
	case err != nil:
		return inFlagTerms(err)
	case f.JSON:
		return std.printJSON(answer)
	}
	write(std.stdout, &answer)
	return nil
}

// actorFlags are the operatorFlags of a command that changes something.
type actorFlags struct {
	Reach  operatorFlags `embed:""`
	NoWait bool          `help:"Do not wait, for up to 4 seconds, until the other nodes confirm the change."`
}

// act is ask for a route that changes something.
func (f *actorFlags) act(ctx context.Context, std streams, route string, request any) error {
	f.Reach.postQuery = url.Values{"wait": {strconv.FormatBool(!f.NoWait)}}
	err := ask(ctx, &f.Reach, std, route, request, admin.WriteOutcome)
	if errors.Is(err, admin.ErrNoAnswer) {
		return fmt.Errorf("%w\nThe outcome is unknown: the node may have done this, or may still do it. Check with: headgate changes", err)
	}
	return err
}

var leadingField = regexp.MustCompile(`^(rule|key|id|rate|burst|queue|max|unlimited|reason|by|undo|limit|ip|cost):`)

// inFlagTerms rewrites the API's refusal for somebody who typed flags.
func inFlagTerms(err error) error {
	refusal, ok := errors.AsType[*admin.Refusal](err)
	switch {
	case ok && refusal.Status == http.StatusUnauthorized:
		return errors.New("the node did not accept the admin token")
	case ok && refusal.Status == http.StatusBadRequest:
		return errors.New(admin.InFlagTerms(leadingField.ReplaceAllString(refusal.Detail, "--$1:")))
	}
	return err
}

// targetFlags name a key.
type targetFlags struct {
	ID   string   `name:"id" placeholder:"ID" help:"A key and its rule, as top or changes lists them."`
	Key  []string `sep:"none" placeholder:"KEY" help:"The key itself; repeat it for a key of several attributes. For Envoy: DOMAIN,KEY=VALUE,..."`
	Rule string   `placeholder:"NAME" help:"The rule, where --id does not give it and the key fits several."`
}

func (f targetFlags) target() admin.Target { return admin.Target{Rule: f.Rule, Key: f.Key, ID: f.ID} }

// signatureFlags go to the audit.
type signatureFlags struct {
	Reason string `placeholder:"TEXT" help:"Why, for the audit. Required for whatever stays in force."`
	By     string `placeholder:"NAME" help:"Who, for the audit. Default: your user name."`
}

func (f signatureFlags) signature() admin.Signature {
	var name string
	if current, err := user.Current(); err == nil {
		name = current.Username
	}
	return admin.Signature{Reason: f.Reason, By: cmp.Or(f.By, name)}
}

// termFlags say how long a change lasts.
type termFlags struct {
	For  span `placeholder:"DURATION" help:"How long it lasts, from 1s to 366d. Default: 1h."`
	Undo bool `help:"End the change that is in force."`
}

func (f termFlags) term() admin.Term {
	term := admin.Term{Undo: f.Undo}
	if f.For > 0 {
		term.Duration = new(time.Duration(f.For).Milliseconds())
	}
	return term
}

// span is a duration as a policy writes it.
type span time.Duration

func (s *span) UnmarshalText(text []byte) error {
	d, ok := rules.ParseDuration(string(text))
	if !ok {
		return fmt.Errorf("want a duration of up to 366d, such as 15m, 2h or 7d; found %q", text)
	}
	*s = span(d)
	return nil
}

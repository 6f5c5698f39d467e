package main

import (
	"context"
	"crypto/rand"
	"net/http"
	"strings"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/admin"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/server"
)

type adminFlags struct {
	Admin address         `help:"Where they are served, such as 127.0.0.1:8082. Off unless given."`
	Token adminTokenFlags `embed:""`
	TLS   tlsFlags        `embed:"" prefix:"admin-"`
}

// adminTokenFlags are shared by serve and the commands that call it.
type adminTokenFlags struct {
	AdminToken     string `placeholder:"TOKEN" help:"The admin token. Without one, serve makes one and shows it once."`
	AdminTokenFile string `placeholder:"FILE" help:"Read --admin-token from a file."`
}

func (f adminTokenFlags) read() (string, error) {
	return readSecret("admin-token", strings.TrimSpace(f.AdminToken), f.AdminTokenFile)
}

// agent is nil for a node that no operator can reach: one with neither a store nor --admin.
func (f *adminFlags) agent(ctx context.Context, limiter *headgate.Limiter) *ops.Agent {
	if shared := ops.Of(limiter); shared != nil || f.Admin == "" {
		return shared
	}
	return ops.Local(ctx)
}

func (f *adminFlags) add(s *serving) error {
	if f.Admin == "" {
		return nil
	}
	token, err := f.Token.read()
	if err != nil {
		return err
	}
	if token == "" {
		token = rand.Text()
		s.print("The admin token of this run, shown only now: " + token)
	}
	if f.TLS == (tlsFlags{}) && !server.IsLoopback(string(f.Admin)) {
		s.Log.Warn("the admin token will cross the network in the clear: give --admin-tls-cert, or put TLS in front", "address", f.Admin)
	}
	handler := s.followToken(secretFile("admin-token", f.Token.AdminTokenFile, token), func(token string) http.Handler {
		return admin.Handler(admin.Config{Token: token, Engine: s.Engine, Agent: s.agent, LocateEnvoy: s.locateEnvoy, Log: s.Log})
	})
	return s.addHTTP("admin", f.Admin, f.TLS, handler)
}

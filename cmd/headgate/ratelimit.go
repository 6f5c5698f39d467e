package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/headgate/headgate/internal/ratelimitenv"
)

// ratelimitCmd is serve, with the flags that envoyproxy/ratelimit's variables stand for.
type ratelimitCmd struct {
	Flags []string `arg:"" optional:"" passthrough:"all" help:"Flags of serve. They and their HEADGATE_ variables win over envoyproxy/ratelimit's."`
}

// argsOf makes the program "headgate ratelimit" if it is run under the name ratelimit.
func argsOf(commandLine []string) []string {
	if strings.TrimSuffix(filepath.Base(commandLine[0]), ".exe") == "ratelimit" {
		return append([]string{"ratelimit"}, commandLine[1:]...)
	}
	return commandLine[1:]
}

// given reports whether a flag of serve is on the command line, or has its variable set.
func (c *ratelimitCmd) given(flag string) bool {
	return os.Getenv("HEADGATE_"+strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))) != "" ||
		slices.ContainsFunc(c.Flags, func(arg string) bool { return arg == "--"+flag || strings.HasPrefix(arg, "--"+flag+"=") })
}

func (c *ratelimitCmd) Run(ctx context.Context, std streams) error {
	translated, err := ratelimitenv.Translate(os.Environ(), c.given)
	if err != nil {
		return fmt.Errorf("cannot run as envoyproxy/ratelimit:\n%w", err)
	}
	for name, value := range translated.Environment {
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	var serve serveCmd
	// The image sets HEADGATE_LISTEN to the port that envoyproxy/ratelimit uses for HTTP.
	args := slices.Concat([]string{"--listen=off"}, translated.Flags, c.Flags)
	command, err := kong.Must(&serve, kong.DefaultEnvars("HEADGATE"), kong.NoDefaultHelp()).Parse(args)
	if err != nil {
		fmt.Fprintf(std.stderr, "%s\nRun \"headgate serve --help\" for the flags.\n", complaint(err))
		return exitUsage
	}
	preferTypedSecrets(command)
	serve.atStart = func(log *serveLog) {
		log.Info("running as envoyproxy/ratelimit", "flags", translated.String())
		for _, note := range translated.Notes {
			log.Log(ctx, max(slog.LevelWarn, serve.LogLevel), "a variable is not honoured", "variable", note.Variable, "reason", note.Reason)
		}
	}
	return serve.Run(ctx, std)
}

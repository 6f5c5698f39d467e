// Command headgate is a rate limiter: a reverse proxy, a decision API, and
// tools to choose limits and operate them. Run "headgate --help" for the list.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	_ "time/tzdata" // calendar limits must work in an image with no zone files

	"github.com/alecthomas/kong"

	"github.com/headgate/headgate"
)

// commands lists the subcommands. Each has a file of its own and a method
// Run(context.Context, streams) error; either argument may be left out.
type commands struct {
	Serve    serveCmd    `cmd:"" help:"Limit traffic as a reverse proxy, and answer other programs' questions."`
	Validate validateCmd `cmd:"" help:"Check a policy, or a config for Envoy."`
	Replay   replayCmd   `cmd:"" help:"Show whom a policy would have refused, from access logs."`
	Compare  compareCmd  `cmd:"" help:"Run access logs or a scenario through all five algorithms."`
	Advise   adviseCmd   `cmd:"" help:"Recommend an algorithm, and numbers from access logs."`
	Version  versionCmd  `cmd:"" help:"Print the version."`

	Ratelimit ratelimitCmd `cmd:"" help:"Run as envoyproxy/ratelimit does, from its environment variables."`

	PostgresSchema postgresSchemaCmd `cmd:"" help:"Print the SQL that makes the tables of serve --postgres, for a role that may not."`

	Top      topCmd      `cmd:"" group:"Operating a fleet, through serve --admin:" help:"List the most refused keys of the last 15 minutes."`
	Explain  explainCmd  `cmd:"" group:"Operating a fleet, through serve --admin:" help:"Show what the rules make of a key or a request. It charges nothing."`
	Usage    usageCmd    `cmd:"" group:"Operating a fleet, through serve --admin:" help:"List every key's total under a metered rule, for billing."`
	Reset    resetCmd    `cmd:"" group:"Operating a fleet, through serve --admin:" help:"Forget what a key has used under a rule, and lift its block."`
	Override overrideCmd `cmd:"" group:"Operating a fleet, through serve --admin:" help:"Give a key other numbers, or no limit, for a while."`
	Block    blockCmd    `cmd:"" group:"Operating a fleet, through serve --admin:" help:"Refuse a key, an address or a network for a while."`
	Rule     ruleCmd     `cmd:"" group:"Operating a fleet, through serve --admin:" help:"List the rules, or switch one or all to enforce, shadow or off for a while."`
	Changes  changesCmd  `cmd:"" group:"Operating a fleet, through serve --admin:" help:"List the live changes in force, and the audit."`
}

// streams are a command's standard streams. Results go to stdout; progress,
// logs and errors go to stderr.
type streams struct {
	stdin          io.Reader
	stdout, stderr io.Writer
}

// printJSON writes a command's result in its --json form.
func (s streams) printJSON(result any) error {
	encoder := json.NewEncoder(s.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// exitStatus is the error of a command that has already said what it has to.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

const (
	exitFailure exitStatus = 1
	exitUsage   exitStatus = 2
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(Run(ctx, argsOf(os.Args), os.Stdin, os.Stdout, os.Stderr))
}

// Run runs one command line until it is done or ctx ends. It returns the exit
// status: 0 for success, 1 for failure, 2 for a mistake in the arguments.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	helped := false
	parser := kong.Must(&commands{},
		kong.Name("headgate"),
		kong.Description("Headgate is a rate limiter."),
		kong.DefaultEnvars("HEADGATE"),
		kong.PostBuild(limitVariables),
		kong.Writers(stdout, stderr),
		kong.Exit(func(int) { helped = true }),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(streams{stdin, stdout, stderr}),
	)
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parser.Parse(args)
	if helped {
		return 0
	}
	if err != nil {
		fmt.Fprintf(stderr, "%s\nRun with --help for usage.\n", complaint(err))
		return int(exitUsage)
	}

	preferTypedSecrets(command)
	var status exitStatus
	if err := command.Run(); err != nil && !errors.As(err, &status) {
		fmt.Fprintln(stderr, complaint(err))
		status = exitFailure
	}
	return int(status)
}

// complaint formats an error with one "headgate: " prefix, also if the library has added its own.
func complaint(err error) string {
	text := err.Error()
	if invalid, ok := errors.AsType[*headgate.InvalidError](err); ok {
		text = strings.Replace(text, invalid.Error(), invalid.Field+": "+invalid.Problem, 1)
	}
	return "headgate: " + text
}

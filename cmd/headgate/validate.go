package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/pgquery"
	"github.com/headgate/headgate/internal/rules"
)

type validateCmd struct {
	Files       []string `arg:"" optional:"" name:"file" help:"Policies to check. A directory, or a file with a domain, is checked as a config for Envoy."`
	JSON        bool     `help:"Print JSON."`
	Strict      bool     `help:"Fail on warnings too."`
	WithAttrs   bool     `help:"The policy is for the decision API or Go code, which supply attr.NAME: do not warn of keys that use it."`
	FetchTables bool     `help:"Also load the tables that have a url or a query. Those in files are always loaded."`
	FromEnv     bool     `help:"Check what serve would load: HEADGATE_POLICY and HEADGATE_ENVOY_CONFIG, each if it is set."`

	Envoy envoyConfigFlags `embed:"" group:"Envoy's rate limit service:"`
}

func (c *validateCmd) Validate() error {
	if len(c.Files) == 0 && c.Envoy.EnvoyConfig == "" && !c.FromEnv {
		return errors.New("give a file or a directory to check")
	}
	return nil
}

// validation is the result for all the files together.
type validation struct {
	Valid  bool            `json:"valid"`
	Rules  int             `json:"rules"`
	Errors []rules.Problem `json:"errors"`
	// Warnings name what loads and does nothing. Only under --strict do they make Valid false.
	Warnings []rules.Problem `json:"warnings,omitempty"`
	Tables   []checkedTable  `json:"tables,omitempty"`
}

func (c *validateCmd) Run(ctx context.Context, std streams) error {
	result := validation{Errors: []rules.Problem{}}
	files := c.Files
	if policy := os.Getenv("HEADGATE_POLICY"); c.FromEnv && policy != "" {
		files = append(files, policy)
	}
	if c.Envoy.EnvoyConfig != "" && !slices.Contains(files, c.Envoy.EnvoyConfig) {
		files = append(files, c.Envoy.EnvoyConfig)
	}
	for _, file := range files {
		before := len(result.Tables)
		count, warnings, err := c.load(ctx, file, &result)
		problems := problemsOf(file, err)
		result.Warnings = append(result.Warnings, warnings...)
		result.Rules += count
		result.Errors = append(result.Errors, problems...)
		if !c.JSON {
			c.print(std, file, count, problems, warnings)
			printTables(std, result.Tables[before:])
		}
	}
	result.Valid = len(result.Errors) == 0 && (!c.Strict || len(result.Warnings) == 0)
	if c.JSON {
		if err := std.printJSON(result); err != nil {
			return err
		}
	}
	if !result.Valid {
		return exitFailure
	}
	return nil
}

func (c *validateCmd) load(ctx context.Context, file string, result *validation) (count int, warnings []rules.Problem, err error) {
	if file == c.Envoy.EnvoyConfig || envoy.IsConfig(file) {
		config, err := envoy.Load(file, c.Envoy.options())
		if err != nil {
			return 0, nil, err
		}
		return len(config.Rules()), config.Warnings, nil
	}
	set, err := rules.Load(file)
	if err == nil {
		err = set.OpenJWTKeys(nil)
	}
	if err == nil {
		err = set.LoadTables(ctx, rules.TableOptions{Querier: pgquery.Run, FilesOnly: !c.FetchTables})
	}
	if err != nil {
		return 0, nil, err
	}
	result.Tables = append(result.Tables, checkTables(file, set)...)
	warnings = slices.Concat(set.Warnings, set.TableWarnings())
	if c.WithAttrs {
		return len(set.Rules), warnings, nil
	}
	for _, warning := range set.AttrKeyWarnings() {
		warning.Message += ", or pass --with-attrs if the callers supply it"
		warnings = append(warnings, warning)
	}
	return len(set.Rules), warnings, nil
}

// loadPolicy is for a command that reads a policy and its tables once, and prints their warnings.
func loadPolicy(ctx context.Context, std streams, path string) (*rules.Set, error) {
	set, err := rules.Load(path)
	if err == nil {
		err = set.LoadTables(ctx, rules.TableOptions{Querier: pgquery.Run})
	}
	if err == nil {
		printWarnings(std, slices.Concat(set.Warnings, set.TableWarnings()))
	}
	return set, err
}

func problemsOf(file string, err error) []rules.Problem {
	if err == nil {
		return nil
	}
	if invalid, ok := errors.AsType[*rules.Error](err); ok {
		return invalid.Problems
	}
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		file, err = unreadable.Path, unreadable.Err
	}
	return []rules.Problem{{File: file, Message: err.Error()}}
}

func printWarnings(std streams, warnings []rules.Problem) {
	for _, warning := range warnings {
		fmt.Fprintln(std.stderr, "warning:", warning)
	}
}

func (c *validateCmd) print(std streams, file string, count int, problems, warnings []rules.Problem) {
	printWarnings(std, warnings)
	for _, problem := range problems {
		fmt.Fprintln(std.stderr, problem)
	}
	switch {
	case len(problems) > 0:
	case c.Strict && len(warnings) > 0:
		fmt.Fprintf(std.stderr, "%s: has warnings, which --strict does not allow\n", file)
	case count == 1:
		fmt.Fprintf(std.stdout, "%s: valid, 1 rule\n", file)
	default:
		fmt.Fprintf(std.stdout, "%s: valid, %d rules\n", file, count)
	}
}

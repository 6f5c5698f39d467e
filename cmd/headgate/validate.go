package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/rules"
)

type validateCmd struct {
	Files []string `arg:"" optional:"" name:"file" help:"Policies to check. A directory, or a file with a domain, is checked as a config for Envoy."`
	JSON  bool     `help:"Print JSON."`

	Envoy envoyConfigFlags `embed:"" group:"Envoy's rate limit service:"`
}

func (c *validateCmd) Validate() error {
	if len(c.Files) == 0 && c.Envoy.EnvoyConfig == "" {
		return errors.New("give a file or a directory to check")
	}
	return nil
}

// validation is the result for all the files together.
type validation struct {
	Valid  bool            `json:"valid"`
	Rules  int             `json:"rules"`
	Errors []rules.Problem `json:"errors"`
	// Warnings name what loads and does nothing.
	Warnings []rules.Problem `json:"warnings,omitempty"`
}

func (c *validateCmd) Run(std streams) error {
	result := validation{Errors: []rules.Problem{}}
	files := c.Files
	if c.Envoy.EnvoyConfig != "" && !slices.Contains(files, c.Envoy.EnvoyConfig) {
		files = append(files, c.Envoy.EnvoyConfig)
	}
	for _, file := range files {
		count, warnings, err := c.load(file)
		problems := problemsOf(file, err)
		result.Warnings = append(result.Warnings, warnings...)
		result.Rules += count
		result.Errors = append(result.Errors, problems...)
		if !c.JSON {
			printValidation(std, file, count, problems, warnings)
		}
	}
	result.Valid = len(result.Errors) == 0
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

func (c *validateCmd) load(file string) (count int, warnings []rules.Problem, err error) {
	if file == c.Envoy.EnvoyConfig || envoy.IsConfig(file) {
		config, err := envoy.Load(file, c.Envoy.options())
		if err != nil {
			return 0, nil, err
		}
		return len(config.Rules()), config.Warnings, nil
	}
	set, err := rules.Load(file)
	if err != nil {
		return 0, nil, err
	}
	return len(set.Rules), nil, nil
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

func printValidation(std streams, file string, count int, problems, warnings []rules.Problem) {
	for _, warning := range warnings {
		fmt.Fprintln(std.stderr, "warning:", warning)
	}
	for _, problem := range problems {
		fmt.Fprintln(std.stderr, problem)
	}
	if len(problems) == 0 {
		noun := "rules"
		if count == 1 {
			noun = "rule"
		}
		fmt.Fprintf(std.stdout, "%s: valid, %d %s\n", file, count, noun)
	}
}

package main

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/headgate/headgate/internal/rules"
)

type validateCmd struct {
	Files []string `arg:"" name:"file" help:"Policies to check."`
	JSON  bool     `help:"Print JSON."`
}

// validation is the result for all the files together.
type validation struct {
	Valid  bool            `json:"valid"`
	Rules  int             `json:"rules"`
	Errors []rules.Problem `json:"errors"`
}

func (c *validateCmd) Run(std streams) error {
	result := validation{Errors: []rules.Problem{}}
	for _, file := range c.Files {
		count, problems := validatePolicy(file)
		result.Rules += count
		result.Errors = append(result.Errors, problems...)
		if !c.JSON {
			printValidation(std, file, count, problems)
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

func validatePolicy(file string) (count int, problems []rules.Problem) {
	set, err := rules.Load(file)
	if err == nil {
		return len(set.Rules), nil
	}
	if invalid, ok := errors.AsType[*rules.Error](err); ok {
		return 0, invalid.Problems
	}
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		err = unreadable.Err
	}
	return 0, []rules.Problem{{File: file, Message: err.Error()}}
}

func printValidation(std streams, file string, count int, problems []rules.Problem) {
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

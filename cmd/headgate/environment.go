package main

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// limitVariables lets commands other than serve read only the environment variables that describe
// a server. A stray HEADGATE_KEY or HEADGATE_ALL_RULES must not decide what an action does.
func limitVariables(parser *kong.Kong) error {
	all := parser.Model.Children
	serve := all[slices.IndexFunc(all, func(command *kong.Node) bool { return command.Name == "serve" })]
	for _, command := range all {
		for _, flag := range command.Flags {
			shared := slices.ContainsFunc(serve.Flags, func(f *kong.Flag) bool { return f.Name == flag.Name })
			if !shared && !strings.HasPrefix(flag.Name, "admin-") {
				flag.Envs, flag.Tag.Envs = nil, nil
			}
		}
	}
	return nil
}

// preferTypedSecrets lets a secret on the command line win over the variable of its
// other form: --admin-token over HEADGATE_ADMIN_TOKEN_FILE, and the other way round.
func preferTypedSecrets(command *kong.Context) {
	typed := map[string]bool{}
	for _, step := range command.Path {
		if step.Flag != nil {
			typed[step.Flag.Name] = true
		}
	}
	for _, flag := range command.Flags() {
		if !typed[flag.Name] && (typed[flag.Name+"-file"] || typed[strings.TrimSuffix(flag.Name, "-file")]) {
			flag.Target.SetZero()
		}
	}
}

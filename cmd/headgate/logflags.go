package main

import (
	"fmt"
	"runtime"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/replay"
)

// accessLogFlags say how replay, compare and advise read logs.
type accessLogFlags struct {
	Logs       []string      `arg:"" optional:"" name:"log" help:"Access logs, plain or gzipped, merged by time; - is standard input."`
	Field      []string      `group:"Reading logs" placeholder:"NAME=COLUMN" help:"Where a value is, such as time=when, key=user or cost=in+out."`
	LogFormat  string        `group:"Reading logs" placeholder:"FORMAT" help:"The nginx log_format or Apache LogFormat that wrote the logs, in single quotes (default: recognise the layout)."`
	Window     time.Duration `group:"Reading logs" default:"5m" help:"How far out of order a line may be."`
	TimeFormat string        `group:"Reading logs" enum:"auto,day-first,month-first,seconds,milliseconds,spreadsheet" default:"auto" help:"How to read an ambiguous time: day-first, month-first, seconds, milliseconds or spreadsheet."`
	Timezone   string        `group:"Reading logs" placeholder:"ZONE" help:"The zone of times that state none (default UTC)."`
}

// open returns the logs to read, and a function to call once they are read, which clears the progress bar.
func (f *accessLogFlags) open(std streams) (replay.Logs, func(), error) {
	fields, err := accesslog.ParseFields(f.Field)
	if err != nil {
		return replay.Logs{}, nil, err
	}
	options := accesslog.Options{Fields: fields, Window: f.Window, Stdin: std.stdin}
	if f.LogFormat != "" {
		if options.LogFormat, err = accesslog.ParseLogFormat(f.LogFormat); err != nil {
			return replay.Logs{}, nil, err
		}
	}
	if f.TimeFormat != "auto" {
		options.TimeFormat = accesslog.TimeFormat(f.TimeFormat)
	}
	if f.Timezone != "" {
		if options.Zone, err = time.LoadLocation(f.Timezone); err != nil {
			return replay.Logs{}, nil, fmt.Errorf("--timezone must be a zone such as Europe/Berlin, found %q", f.Timezone)
		}
	}
	progress := newReadProgress(std.stderr, time.Now)
	options.Progress = progress.update
	// Reading makes much garbage on a small heap, so the garbage collector would run all the time.
	// This unused array raises the heap size at which it starts.
	headroom := make([]byte, 24<<20)
	return replay.Logs{Paths: f.Logs, Options: options}, func() {
		progress.clear()
		runtime.KeepAlive(headroom)
	}, nil
}

// defaultToPipe reads standard input when no log is named, unless that would wait on a keyboard.
func (f *accessLogFlags) defaultToPipe(std streams) {
	if len(f.Logs) == 0 && !isTerminal(std.stdin) {
		f.Logs = []string{accesslog.Stdin}
	}
}

// selectionFlags say what a single limit would cover.
type selectionFlags struct {
	Key            []string `default:"ip" help:"What to count by: attributes such as ip or header.x-api-key, a column's name, or none."`
	Path           []string `sep:"none" placeholder:"PATTERN" help:"Take only the requests for these paths, such as /api/*."`
	TrustedProxies []string `placeholder:"CIDR" help:"Take the address from X-Forwarded-For behind these proxies."`
}

func (f *selectionFlags) selection() replay.Selection {
	return replay.Selection{Key: f.Key, Paths: f.Path, TrustedProxies: f.TrustedProxies}
}

// rateFlag is a rate that may be left out.
type rateFlag struct{ rate *headgate.Rate }

func (f *rateFlag) UnmarshalText(text []byte) error {
	rate, err := headgate.ParseRate(string(text))
	f.rate = &rate
	return err
}

package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/report"
)

// accessLogFlags say how replay, compare and advise read logs.
type accessLogFlags struct {
	Logs       []string      `arg:"" optional:"" name:"log" help:"Access logs, plain or gzipped, merged by time; - is standard input."`
	Field      []string      `group:"Reading logs" placeholder:"NAME=COLUMN" help:"Where a value is, such as time=when, key=user or cost=in+out."`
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
	// Reading makes much garbage on a small heap, so the collector would run all
	// the time. These untouched bytes space it out, at a fixed price.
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

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// readProgress shows how far a long read has come: as a bar on a terminal, and as a line now and then elsewhere.
type readProgress struct {
	out  io.Writer
	now  func() time.Time
	next time.Time

	mu      sync.Mutex
	bar     *progressbar.ProgressBar
	cleared bool
}

const (
	progressAfter     = time.Second
	progressBarEvery  = 100 * time.Millisecond
	progressLineEvery = 5 * time.Second
)

func newReadProgress(out io.Writer, now func() time.Time) *readProgress {
	return &readProgress{out: out, now: now, next: now().Add(progressAfter)}
}

func (p *readProgress) update(read, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	if p.cleared || now.Before(p.next) {
		return
	}
	if !isTerminal(p.out) {
		of := ""
		if total > 0 {
			of = fmt.Sprintf(" of %s (%d%%)", humanize.Bytes(uint64(total)), 100*read/total)
		}
		fmt.Fprintf(p.out, "headgate: read %s%s\n", humanize.Bytes(uint64(read)), of)
		p.next = now.Add(progressLineEvery)
		return
	}
	if p.bar == nil {
		if total == 0 {
			total = -1 // a spinner
		}
		p.bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(p.out), progressbar.OptionClearOnFinish(),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false), progressbar.OptionSetSpinnerChangeInterval(0))
	}
	p.bar.Describe("Read " + humanize.Bytes(uint64(read)))
	_ = p.bar.Set64(read) // fails only for a file that has grown
	p.next = now.Add(progressBarEvery)
}

func (p *readProgress) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cleared = true; p.bar != nil {
		_ = p.bar.Clear() // the result matters more than the screen
	}
}

// selectionFlags say what a single limit would cover.
type selectionFlags struct {
	Key            []string `default:"ip" help:"What to count by: attributes such as ip or header.x-api-key, a column's name, or none."`
	Path           []string `sep:"none" env:"-" placeholder:"PATTERN" help:"Take only the requests for these paths, such as /api/*."`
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

// reportFlags say how replay and compare show their result.
type reportFlags struct {
	JSON     bool   `group:"Output" help:"Print JSON."`
	HTML     string `group:"Output" placeholder:"FILE" help:"Also write a self-contained page with charts; - prints it instead."`
	Top      uint16 `group:"Output" default:"10" help:"How many of the most refused clients to list; 0 lists all."`
	ShowKeys bool   `group:"Output" help:"Do not mask keys that are not addresses."`
}

// options refuses to overwrite anything but an earlier page: in
// "--html a.log b.log" the first log would be taken for the page's name.
func (f *reportFlags) options() (replay.Options, error) {
	options := replay.Options{Top: int(f.Top), ShowKeys: f.ShowKeys, Charts: f.HTML != ""}
	if f.HTML == "-" && f.JSON {
		return options, errors.New("--json and --html - would both write to standard output")
	}
	if info, err := os.Stat(f.HTML); err == nil && info.Mode().IsRegular() && info.Size() > 0 && f.HTML != "-" {
		if ext := strings.ToLower(filepath.Ext(f.HTML)); ext != ".html" && ext != ".htm" {
			return options, fmt.Errorf("--html would overwrite %s: give the page a name of its own, such as --html report.html", f.HTML)
		}
	}
	return options, nil
}

// show prints the result before it writes the page, so that a long run is not lost to a bad path.
func (f *reportFlags) show(std streams, result any, document *report.Document) (err error) {
	switch {
	case f.HTML == "-":
		return document.WriteHTML(std.stdout)
	case f.JSON:
		err = std.printJSON(result)
	default:
		_, err = io.WriteString(std.stdout, document.Text())
	}
	if err != nil || f.HTML == "" {
		return err
	}
	var page bytes.Buffer
	if err := document.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(f.HTML, page.Bytes(), 0o666)
}

package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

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

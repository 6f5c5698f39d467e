package main

import (
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/grpclog"

	"github.com/headgate/headgate/internal/logqueue"
)

// flushTimeout is how long a stalled reader of standard error can put off the exit.
const flushTimeout = 2 * time.Second

// gRPC would write its errors straight to standard error. Whoever sets its
// variable is debugging, and gets gRPC's own logger.
func init() {
	if os.Getenv("GRPC_GO_LOG_SEVERITY_LEVEL") == "" {
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, standardLog{}))
	}
}

// standardLog writes to wherever package log does at the time.
type standardLog struct{}

func (standardLog) Write(p []byte) (int, error) { return log.Writer().Write(p) }

// A serveLog is standard error as serve uses it: nothing waits for its reader.
type serveLog struct {
	*slog.Logger
	queue    logqueue.Queue
	stderr   io.Writer
	previous io.Writer // of package log
}

// openLog also takes over package log, which net/http writes to, until close.
func (c *serveCmd) openLog(stderr io.Writer) *serveLog {
	// Go ends a program whose standard error has lost its reader. That suits the other commands.
	signal.Ignore(syscall.SIGPIPE)

	options := &slog.HandlerOptions{Level: c.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(stderr, options)
	if c.LogFormat == "json" {
		handler = slog.NewJSONHandler(stderr, options)
	}
	l := &serveLog{stderr: stderr, previous: log.Writer()}
	l.queue.Important = func(r slog.Record) bool { return r.Message == "audit" }
	l.Logger = l.queue.Logger(handler)
	log.SetOutput(slog.NewLogLogger(l.Handler(), slog.LevelWarn).Writer())
	return l
}

// print writes a line that is not a log record, so that no log level hides it.
func (l *serveLog) print(text string) { l.queue.Print(l.stderr, text+"\n") }

func (l *serveLog) droppedMetric() prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "headgate_log_lines_dropped_total", Help: "Log lines lost because the reader of standard error stalled or went away.",
	}, func() float64 { return float64(l.queue.Dropped()) })
}

func (l *serveLog) close() {
	l.queue.Flush(flushTimeout)
	log.SetOutput(l.previous)
}

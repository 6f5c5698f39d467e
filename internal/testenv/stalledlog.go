package testenv

import (
	"bufio"
	"io"
	"log"
	"log/slog"
	"testing"
)

// StallDefaultLog makes [slog.Default] block until nextLine is called, for the
// length of the test.
func StallDefaultLog(t testing.TB) (nextLine func() string) {
	reader, writer := io.Pipe()
	logger, output, flags := slog.Default(), log.Writer(), log.Flags()
	slog.SetDefault(slog.New(slog.NewTextHandler(writer, nil)))
	t.Cleanup(func() {
		reader.Close()
		slog.SetDefault(logger)
		log.SetOutput(output)
		log.SetFlags(flags)
	})
	lines := bufio.NewScanner(reader)
	return func() string {
		lines.Scan()
		return lines.Text()
	}
}

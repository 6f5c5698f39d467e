package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/report"
)

// reportFlags say how replay, compare and advise show their result.
type reportFlags struct {
	JSON     bool   `group:"Output" help:"Print JSON."`
	HTML     string `group:"Output" placeholder:"FILE" help:"Also write a self-contained page with charts; - prints it instead."`
	Top      uint16 `group:"Output" default:"10" help:"How many of the most refused clients to list; 0 lists all."`
	ShowKeys bool   `group:"Output" help:"Do not mask keys that are not addresses, nor the values that rules match."`
}

// options refuses to overwrite anything but an earlier page: in
// "--html a.log b.log" the first log would be taken for the page's name.
func (f *reportFlags) options() (replay.Options, error) {
	options := replay.Options{Top: int(f.Top), ShowKeys: f.ShowKeys, Charts: f.HTML != ""}
	if f.HTML == "-" && f.JSON {
		return options, errors.New("--json and --html - would both write to standard output")
	}
	if info, err := os.Stat(f.HTML); err == nil && info.Mode().IsRegular() && info.Size() > 0 && f.HTML != "-" {
		if ext := strings.ToLower(filepath.Ext(f.HTML)); ext != ".html" && ext != ".htm" && !isPage(f.HTML) {
			return options, fmt.Errorf("--html would overwrite %s: give the page a name of its own, such as --html report.html", f.HTML)
		}
	}
	return options, nil
}

func isPage(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return report.IsPage(file)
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

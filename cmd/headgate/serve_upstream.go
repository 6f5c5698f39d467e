package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/headgate/headgate/internal/proxy"
)

// vendorFlags make requests fit an upstream that somebody else runs.
type vendorFlags struct {
	Host       string `name:"upstream-host" placeholder:"HOST" help:"The Host header that the upstream gets, in place of the client's."`
	HeaderFile string `name:"upstream-header-file" placeholder:"FILE" help:"Lines of Name: value that the upstream gets, such as a vendor's key. Read again when it changes."`
}

// options returns the proxy's, and follows the file of headers. listenerChecks
// reports that the listener admits only known callers, whatever the policy says.
func (f vendorFlags) options(s *serving, listenerChecks bool) (proxy.Options, error) {
	options := proxy.Options{Host: f.Host}
	if err := proxy.CheckHost(f.Host); err != nil {
		return options, fmt.Errorf("--upstream-host: %w", err)
	}
	if f.HeaderFile == "" {
		return options, nil
	}
	var current atomic.Pointer[http.Header]
	use := func(text string) error {
		headers, err := proxy.ParseHeaders(text)
		if err != nil {
			return fmt.Errorf("%s: %w", f.HeaderFile, err)
		}
		current.Store(&headers)
		s.SetAddsCredentials(!listenerChecks && proxy.HoldsCredentials(headers))
		return nil
	}
	file := followedFile{flag: "--upstream-header-file", path: f.HeaderFile, read: func() (string, error) {
		text, err := os.ReadFile(f.HeaderFile)
		return string(text), err
	}}
	var err error
	if file.value, err = file.read(); errors.Is(err, os.ErrNotExist) {
		// The flag may have been given the header itself.
		return options, errors.New(`--upstream-header-file: there is no such file; give the name of one with lines such as "Authorization: Bearer KEY"`)
	} else if err == nil {
		err = use(file.value)
	}
	if err != nil {
		return options, fmt.Errorf("--upstream-header-file: %w", err)
	}
	s.follow(file, use)
	options.Headers = func() http.Header { return *current.Load() }
	return options, nil
}

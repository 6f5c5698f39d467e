package main

import (
	"errors"
	"net/http"
	"os"
	"sync/atomic"

	"github.com/headgate/headgate/internal/watch"
)

var errUnchanged = errors.New("the value is the one in use")

// A followedFile is the file of a flag, and the value from it that is in use.
type followedFile struct {
	flag, path, value string
	read              func() (string, error)
}

// secretFile describes the file of --name-file, from which readSecret gave value.
func secretFile(name, path, value string) followedFile {
	return followedFile{"--" + name + "-file", path, value, func() (string, error) { return readSecret(name, "", path) }}
}

// follow calls use with each new value of a file. If the file is bad or use
// fails, the last value stays. A pipe can be read only once, and is not followed.
func (s *serving) follow(f followedFile, use func(value string) error) {
	if info, err := os.Stat(f.path); err != nil || !info.Mode().IsRegular() {
		return
	}
	watcher := watch.New(func() ([]watch.File, error) {
		value, err := f.read()
		return []watch.File{{Data: []byte(value)}}, err
	}, func(files []watch.File) error {
		value := string(files[0].Data)
		if value == f.value {
			return errUnchanged
		}
		err := use(value)
		if err == nil {
			f.value = value
		}
		return err
	})
	go watcher.Run(s.ctx, nil, func(err error) {
		if err == nil {
			s.Log.Info("a changed file was read", "flag", f.flag)
		} else if !errors.Is(err, errUnchanged) {
			s.Log.Warn("a changed file is not in use; its last value stays in force", "flag", f.flag, "error", err)
		}
	})
}

// followToken returns a handler that is made anew for each token in a file.
func (s *serving) followToken(f followedFile, handlerFor func(token string) http.Handler) http.Handler {
	var current swappableHandler
	current.set(handlerFor(f.value))
	s.follow(f, func(token string) error {
		current.set(handlerFor(token))
		return nil
	})
	return &current
}

// A swappableHandler can be replaced while it serves. Requests in flight finish on the old one.
type swappableHandler struct{ handler atomic.Pointer[http.Handler] }

func (h *swappableHandler) set(handler http.Handler) { h.handler.Store(&handler) }

func (h *swappableHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	(*h.handler.Load()).ServeHTTP(w, r)
}

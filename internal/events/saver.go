package events

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/store"
)

const (
	saveEvery = 250 * time.Millisecond
	// lookEvery is how often a node renews its ownership of its outbox, and looks for
	// abandoned ones.
	lookEvery = 2 * time.Second
	// silentAfter is how long an owner may go without renewing before it is taken to be dead.
	silentAfter = 20 * time.Second
	// recordLife outlasts every event in a record.
	recordLife = eventLife + time.Hour
	// pageLists spreads the pages, so that reading one list does not hold up the store.
	pageLists = 64
)

var ownerList = store.List{Name: "outboxes", Most: 10_000}

func pageList(page int) store.List {
	return store.List{Name: fmt.Sprint("outbox-", page%pageLists), Most: 10_000}
}

func pageName(owner string, page int) string { return fmt.Sprint(owner, " ", page) }

// ownership is the value of an owner's record, which is empty if it has no events.
type ownership struct {
	// Pages is above the number of each page that may hold events.
	Pages   int  `json:"pages"`
	Stopped bool `json:"stopped,omitempty"`
}

// A saver keeps a copy of the outbox in the store, and takes over those that their
// owners have left. It belongs to one goroutine at a time.
type saver struct {
	*Sender
	shared store.Shared
	owner  string
	// started tells an earlier run's outbox from that of another Sender in this process.
	started int64

	saved    map[int]bool // the pages that the store may have events in
	declared ownership
	written  int64 // of the last record
	failing  bool
}

func newSaver(s *Sender, shared store.Shared) *saver {
	return &saver{Sender: s, shared: shared, owner: strings.ToLower(rand.Text()[:10]), started: shared.Now() / 1000, saved: map[int]bool{}}
}

func (s *saver) run(ctx context.Context) {
	ticker := time.NewTicker(saveEvery)
	defer ticker.Stop()
	for tick := 0; ; tick++ {
		var err error
		looks := tick%int(lookEvery/saveEvery) == 0
		if looks {
			err = s.look(ctx)
		}
		if err = errors.Join(err, s.save(ctx, false)); err != nil && !s.failing && len(s.saved) > 0 && ctx.Err() == nil {
			s.failing = true
			s.log.Warn("undelivered events cannot be saved, and stay in memory until the store answers", "error", err)
		} else if err == nil && looks {
			s.failing = false
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (s *saver) post(ctx context.Context, list store.List, name, value string) error {
	now := s.shared.Now() / 1000
	s.written = max(s.written+1, now)
	return s.shared.Records().Post(ctx, list, store.Record{Name: name, Value: value, Written: s.written, Expires: now + recordLife.Milliseconds()})
}

func (s *saver) declare(ctx context.Context, o ownership) error {
	var value []byte
	if o.Pages > 0 {
		value, _ = json.Marshal(o) // of a number and a boolean
	}
	err := s.post(ctx, ownerList, s.owner, string(value))
	if err == nil {
		s.declared = o
	}
	return err
}

// save writes the pages that have changed. An event that was delivered before this
// comes round is never written.
func (s *saver) save(ctx context.Context, stopping bool) (err error) {
	changed := s.outbox.takeChanged()
	for page, bodies := range changed {
		if bodies != "" {
			s.saved[page] = true
		}
	}
	// The owner's record goes first, so that no saved page lacks one.
	if pages := s.pagesInUse(); pages > s.declared.Pages {
		err = s.declare(ctx, ownership{Pages: pages})
	}
	for page, bodies := range changed {
		if !s.saved[page] {
			continue
		}
		if bodies != "" {
			bodies = "[" + bodies + "]"
		}
		if err == nil {
			err = s.post(ctx, pageList(page), pageName(s.owner, page), bodies)
		}
		if err != nil {
			s.outbox.markChanged(page)
		} else if bodies == "" {
			delete(s.saved, page)
		}
	}
	if pages := s.pagesInUse(); err == nil && s.declared.Pages > 0 && (stopping || pages == 0) {
		err = s.declare(ctx, ownership{pages, stopping})
	}
	return err
}

func (s *saver) pagesInUse() (pages int) {
	for page := range s.saved {
		pages = max(pages, page+1)
	}
	return pages
}

// look renews this node's ownership, and takes over an outbox that has no owner.
func (s *saver) look(ctx context.Context) error {
	owners, err := s.shared.Records().Read(ctx, ownerList, "")
	if err != nil {
		return err
	}
	_, alone := s.shared.(store.Kept)
	var left *store.Record
	var leftPages int
	known := false
	for _, record := range owners.Records {
		var o ownership
		switch {
		case json.Unmarshal([]byte(record.Value), &o) != nil:
		case record.Name == s.owner:
			known = true
		case o.Stopped, alone && record.Written < s.started, owners.Now-record.Written > silentAfter.Milliseconds():
			left, leftPages = &record, min(o.Pages, mostPages)
		}
	}
	if !known { // the store has lost its data, or another node took this one for dead
		for page := range s.saved {
			s.outbox.markChanged(page)
		}
	}
	if s.declared.Pages > 0 {
		err = s.declare(ctx, s.declared)
	}
	if err != nil || left == nil {
		return err
	}
	return s.takeOver(ctx, *left, leftPages)
}

// takeOver moves another's events to this outbox, a page at a time. It empties each
// only when its own copy is saved. If the owner is alive after all, both hold the
// events, and still only one sends each.
func (s *saver) takeOver(ctx context.Context, owner store.Record, pages int) error {
	if !s.limiter.Allow(ctx, s.claims, "outbox "+owner.Name).Allowed {
		return nil // another node is at it
	}
	taken := 0
	for first := range min(pages, pageLists) {
		list, err := s.shared.Records().Read(ctx, pageList(first), "")
		if err != nil {
			return err
		}
		for _, record := range list.Records {
			if !strings.HasPrefix(record.Name, owner.Name+" ") || record.Value == "" {
				continue
			}
			added, all := s.addPage(record.Value)
			if taken += added; !all {
				return nil // the rest waits until there is room
			}
			if err := s.save(ctx, false); err != nil {
				return err
			}
			if err := s.empty(ctx, pageList(first), record); err != nil {
				return err
			}
		}
	}
	if taken > 0 {
		s.log.Info("took over the undelivered events of a node that has stopped", "count", taken)
	}
	return s.empty(ctx, ownerList, owner)
}

// addPage keeps each body as it is, with any fields that this release does not know.
func (s *saver) addPage(value string) (added int, all bool) {
	var bodies []json.RawMessage
	if json.Unmarshal([]byte(value), &bodies) != nil {
		s.faults.Error("a page of undelivered events in the store cannot be read, and is dropped")
	}
	for _, body := range bodies {
		var e Event
		if json.Unmarshal(body, &e) != nil || e.ID == "" || len(body) >= pageBytes {
			s.faults.Error("an undelivered event in the store cannot be read, and is dropped")
		} else if added++; !s.outbox.add(newEntry(e, string(body))) {
			return added - 1, false
		}
	}
	return added, true
}

// empty overwrites a record with an empty one, dated just after it. So any newer record
// that the owner has written meanwhile is kept.
func (s *saver) empty(ctx context.Context, list store.List, record store.Record) error {
	record.Value, record.Written = "", record.Written+1
	return s.shared.Records().Post(ctx, list, record)
}

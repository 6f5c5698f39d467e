package storetest

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
)

// RecordsClient retries what a loaded machine made late, which posting allows.
type RecordsClient struct {
	*testing.T
	Records store.Records
}

// Post returns nil or [store.ErrListFull].
func (u RecordsClient) Post(list store.List, records ...store.Record) (err error) {
	testenv.Await(u, "a post", func() bool {
		err = u.Records.Post(u.Context(), list, records...)
		return err == nil || errors.Is(err, store.ErrListFull)
	})
	return err
}

// Read sorts the records by name.
func (u RecordsClient) Read(list store.List, revision string) (page store.Page) {
	testenv.Await(u, "a read", func() bool {
		var err error
		page, err = u.Records.Read(u.Context(), list, revision)
		return err == nil
	})
	slices.SortFunc(page.Records, func(a, b store.Record) int { return cmp.Compare(a.Name, b.Name) })
	return page
}

// Want fails the test unless the list holds just these records.
func (u RecordsClient) Want(list store.List, records ...store.Record) {
	u.Helper()
	if got := u.Read(list, "").Records; !slices.Equal(got, records) {
		u.Fatalf("the list holds %v, want %v", got, records)
	}
}

// RunRecords holds an empty store to the contract of [store.Records].
func RunRecords(t *testing.T, subject headgate.Store) {
	u := RecordsClient{t, subject.Shared(store.Seal{}).Records()}
	list := store.List{Name: "changes", Most: 2}
	empty := u.Read(list, "")
	record := func(name, value string, written, hours int64) store.Record {
		return store.Record{Name: name, Value: value, Written: written, Expires: empty.Now + hours*3_600_000}
	}
	a, b := record("a", "two words \x00\xff", 5, 2), record("b", "", 5, 1)
	_ = u.Post(list, a, b, record("expired", "", 5, 0))
	u.Want(list, a, b)

	page := u.Read(list, empty.Revision)
	_ = u.Post(list, a, record("b", "older", 4, 9))
	if same := u.Read(list, page.Revision); len(page.Records) != 2 || same.Revision != page.Revision || same.Records != nil {
		u.Fatalf("a repeat and an older copy took the list from %v to %v", page, same)
	}

	if err := u.Post(list, record("a", "newer", 6, 1), record("c", "", 5, 3)); !errors.Is(err, store.ErrListFull) {
		u.Fatalf("a third name: %v", err)
	}
	u.Want(list, a, b)
	_ = u.Post(list, record("a", "newer", 6, 1))
	u.Want(list, record("a", "newer", 6, 2), b)

	list.Evict = true
	_ = u.Post(list, record("c", "", 5, 3))
	u.Want(list, record("a", "newer", 6, 2), record("c", "", 5, 3))

	testReadsSince(u, record)

	list = store.List{Name: "brief", Most: 2}
	_ = u.Post(list, a, store.Record{Name: "soon", Expires: u.Read(list, "").Now + 50})
	testenv.Await(u, "the record to expire", func() bool { return len(u.Read(list, "").Records) == 1 })
	_ = u.Post(list, b)
	u.Want(list, a, b)

	if u.Records.Post(u.Context(), list, record("a", strings.Repeat("x", store.MaxRecordBytes+1), 9, 1)) == nil {
		u.Error("an oversized record was taken")
	}
}

// testReadsSince holds for a store that always returns every record, too.
func testReadsSince(u RecordsClient, record func(name, value string, written, hours int64) store.Record) {
	list := store.List{Name: "followed", Most: 10}
	kept, replaced, added := record("kept", "", 1, 1), record("replaced", "2", 2, 1), record("added \xff\"", "", 1, 1)
	_ = u.Post(list, kept, record("replaced", "1", 1, 1))
	revision := u.Read(list, "").Revision
	_ = u.Post(list, replaced)
	_ = u.Post(list, added)
	page, want := u.Read(list, revision), []store.Record{added, kept, replaced}
	if page.Incremental {
		want = []store.Record{added, replaced}
	}
	if !slices.Equal(page.Records, want) {
		u.Errorf("since an earlier revision: %+v, want %v", page, want)
	}
	if page := u.Read(list, "one that the store has lost"); page.Incremental || len(page.Records) != 3 {
		u.Errorf("since an unknown revision: %+v", page)
	}
}

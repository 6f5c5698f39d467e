package algorithm

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func TestLogAgreesWithAList(t *testing.T) {
	const period = 1000
	var (
		subject Log
		list    []Entry // one for each instant
		now     int64
		random  = rand.New(rand.NewPCG(1, 2))
		far     int
	)
	// wait is the time until at most room units are left, and used the units now.
	wait := func(room int64) (wait, used int64) {
		for _, e := range slices.Backward(list) {
			if used += e.Units; used > room && wait == 0 {
				wait = e.Expires - now
			}
		}
		return wait, used
	}
	for step := range 20_000 {
		now += random.Int64N(4)
		list = slices.DeleteFunc(list, func(e Entry) bool { return e.Expires <= now })
		entry := Entry{Expires: now + period, Units: 1 + random.Int64N(3)}
		// Spells of refunds alone empty the log's last entries.
		if step%2000 < 1700 && random.IntN(3) > 0 {
			subject.Add(now, entry)
			if n := len(list); n > 0 && list[n-1].Expires == entry.Expires {
				list[n-1].Units += entry.Units
			} else {
				list = append(list, entry)
			}
		} else if len(list) > 0 {
			i := max(len(list)-1-random.IntN(1<<random.IntN(10)), 0)
			entry.Expires = list[i].Expires
			if found := subject.Remove(now, entry); found != (list[i].Units > 0) {
				t.Fatalf("step %d: a refund of %+v found %v", step, list[i], found)
			}
			list[i].Units = max(list[i].Units-entry.Units, 0)
		}
		if subject.refunds != nil {
			far++
		}

		empties, want := wait(0)
		if used, expires := subject.Read(now); used != want || (used > 0 && expires != now+empties) {
			t.Fatalf("step %d: %d units until %d, want %d until %d", step, used, expires, want, now+empties)
		}
		if want > 0 {
			room := random.Int64N(want)
			if want, _ := wait(room); subject.Wait(now, room) != want {
				t.Fatalf("step %d: waits %d, want %d", step, subject.Wait(now, room), want)
			}
		}
	}
	if far < 1000 {
		t.Errorf("only %d steps had a refund far back", far)
	}
}

func TestARefundFarBackRewritesNoEntry(t *testing.T) {
	var subject Log
	for at := range int64(1000) {
		subject.Add(at, Entry{Expires: at + 1e6, Units: 1})
	}
	before := slices.Clone(subject.entries)
	subject.Remove(1000, Entry{Expires: 1e6 + 3, Units: 1})
	if used, _ := subject.Read(1000); used != 999 || !slices.Equal(subject.entries, before) {
		t.Errorf("%d units are used, in %d entries", used, len(subject.entries))
	}
}

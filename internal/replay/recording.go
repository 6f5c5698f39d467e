package replay

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"hash/maphash"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate/headgate"
)

// A Recording holds selected requests in a temporary file, so that many limits
// can be tried on logs that can be read only once. No key reaches the file.
type Recording struct {
	*Traffic
	options       Options
	file          *os.File
	keys, senders roster
	totals        []int64 // each key's units
}

// A recorded request is its time, its cost, and the numbers of its key and sender.
const recordedSize = 8 + 8 + 4 + 4

// A roster numbers keys, and keeps the names that a report would give them.
type roster struct {
	numbers map[uint64]uint32
	names   []string
}

func (r *roster) number(key string, name func(string) string) uint32 {
	hash := maphash.String(censusSeed, key)
	number, known := r.numbers[hash]
	if !known {
		number = uint32(len(r.names))
		r.numbers[hash], r.names = number, append(r.names, strings.Clone(name(key)))
	}
	return number
}

// A number stands in for its key, in base 36.
func keyOfNumber(number uint32) string { return strconv.FormatUint(uint64(number), 36) }

func (r *roster) name(key string) string {
	number, _ := strconv.ParseUint(key, 36, 32) // keyOfNumber wrote it
	return r.names[number]
}

// Record reads the selected requests of some logs. The caller must close the result.
func (s Selection) Record(ctx context.Context, logs Logs, options Options) (*Recording, error) {
	policy, err := s.policy()
	if err != nil {
		return nil, err
	}
	file, err := os.CreateTemp("", "headgate-advise")
	if err != nil {
		return nil, err
	}
	r := &Recording{options: options, file: file, keys: roster{numbers: map[uint64]uint32{}}, senders: roster{numbers: map[uint64]uint32{}}}
	names, out := options.naming(policy.Rules[0], "", ""), bufio.NewWriter(file)
	r.Traffic, err = s.each(ctx, logs, func(hit *Hit) error {
		key := r.keys.number(hit.Key, names.keys.name)
		if int(key) == len(r.totals) {
			r.totals = append(r.totals, 0)
		}
		r.totals[key] = addUnits(r.totals[key], hit.Cost)
		encoded := binary.LittleEndian.AppendUint64(out.AvailableBuffer(), uint64(hit.Micros))
		encoded = binary.LittleEndian.AppendUint64(encoded, uint64(hit.Cost))
		encoded = binary.LittleEndian.AppendUint32(encoded, key)
		_, err := out.Write(binary.LittleEndian.AppendUint32(encoded, r.senders.number(hit.Sender, names.senders.name)))
		return err
	})
	if err = errors.Join(err, out.Flush()); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// Close removes the temporary file.
func (r *Recording) Close() {
	r.file.Close()
	os.Remove(r.file.Name())
}

// Totals returns the units that each key sent, lowest first.
func (r *Recording) Totals() []int64 { return slices.Sorted(slices.Values(r.totals)) }

type recorded struct {
	micros, cost int64
	key, sender  uint32
}

// play puts each request to a limit, until visit returns false.
func (r *Recording) play(ctx context.Context, limit headgate.Limit, visit func(request recorded, allowed bool) bool) error {
	var clock Clock
	limiter := clock.NewLimiter()
	defer limiter.Close()
	in := bufio.NewReaderSize(io.NewSectionReader(r.file, 0, r.Matched*recordedSize), 64<<10)
	var b [recordedSize]byte
	for range r.Matched {
		if _, err := io.ReadFull(in, b[:]); err != nil {
			return err
		}
		request := recorded{
			int64(binary.LittleEndian.Uint64(b[:])), int64(binary.LittleEndian.Uint64(b[8:])),
			binary.LittleEndian.Uint32(b[16:]), binary.LittleEndian.Uint32(b[20:]),
		}
		allowed := r.totals[request.key] <= limit.Capacity() // all that this key sent fits at once
		if !allowed {
			clock.Set(request.micros)
			d := limiter.AllowN(ctx, limit, keyOfNumber(request.key), request.cost)
			if allowed = d.Allowed; d.Err != nil {
				return d.Err
			}
		}
		if !visit(request, allowed) {
			break
		}
	}
	return ctx.Err()
}

// RefusesAtMost reports whether a limit refuses no more than most keys. It stops as soon as it knows.
func (r *Recording) RefusesAtMost(ctx context.Context, limit headgate.Limit, most int) (bool, error) {
	keys := map[uint32]bool{}
	err := r.play(ctx, limit, func(request recorded, allowed bool) bool {
		if !allowed {
			keys[request.key] = true
		}
		return len(keys) <= most
	})
	return len(keys) <= most, err
}

// A Trial is what one limit would have done to a recording.
type Trial struct {
	Algorithm string `json:"algorithm"`
	Numbers
	Refusals
}

// Try runs the whole recording through each limit. The chart has a series of units for each.
func (r *Recording) Try(ctx context.Context, limits ...headgate.Limit) ([]*Trial, *Chart, error) {
	var lines *timelines
	if r.options.Charts {
		lines = newTimelines(len(limits), logBins)
	}
	names := r.naming(&r.options)
	names.keys.name, names.senders.name = r.keys.name, r.senders.name
	var trials []*Trial
	for i, limit := range limits {
		t := tally{shared: r.rule.SharesCounters()}
		err := r.play(ctx, limit, func(request recorded, allowed bool) bool {
			o := outcomeOf(allowed)
			t.add(&Hit{request.micros, keyOfNumber(request.key), keyOfNumber(request.sender), request.cost}, o, neverFits(limit, request.cost), false)
			lines.add(i, request.micros, o, request.cost)
			return true
		})
		if err != nil {
			return nil, nil, err
		}
		trials = append(trials, &Trial{limit.Algorithm(), numbersOf(limit), names.refusals(&t)})
	}
	return trials, lines.chart(), nil
}

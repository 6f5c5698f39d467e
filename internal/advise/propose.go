package advise

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"hash/maphash"
	"io"
	"math"
	"os"
	"slices"
	"strconv"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/rules"
)

// A Proposal is the lowest limit under which a share of the logged clients would never have been refused.
type Proposal struct {
	replay.Traffic
	// Share is the percentage that was asked for.
	Share float64 `json:"share"`
	Rate  string  `json:"rate"`
	// Burst is the limit's capacity.
	Burst      int64  `json:"burst"`
	Keys       int64  `json:"keys"`
	KeysSpared int64  `json:"keys_spared"`
	Refused    int64  `json:"refused"`
	Policy     string `json:"policy"`
}

// A history holds the selected requests in a temporary file, since the search
// goes over them many times and standard input can be read only once.
type history struct {
	traffic *replay.Traffic
	file    *os.File // a time, a client's number and a cost for each request
	totals  []int64  // each client's units
}

const hitSize = 3 * 8

func record(ctx context.Context, selection replay.Selection, logs replay.Logs) (*history, error) {
	file, err := os.CreateTemp("", "headgate-advise")
	if err != nil {
		return nil, err
	}
	h := &history{file: file}
	out := bufio.NewWriter(file)
	seed, numbers := maphash.MakeSeed(), map[uint64]int{}
	h.traffic, err = selection.Each(ctx, logs, func(hit replay.Hit) error {
		hash := maphash.String(seed, hit.Key)
		client, known := numbers[hash]
		if !known {
			client, numbers[hash] = len(h.totals), len(h.totals)
			h.totals = append(h.totals, 0)
		}
		h.totals[client] = min(h.totals[client]+hit.Cost, 2*rules.MaxCost)
		encoded := out.AvailableBuffer()
		for _, field := range [...]int64{hit.Micros, int64(client), hit.Cost} {
			encoded = binary.LittleEndian.AppendUint64(encoded, uint64(field))
		}
		_, err := out.Write(encoded)
		return err
	})
	if err = errors.Join(err, out.Flush()); err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

func (h *history) close() {
	h.file.Close()
	os.Remove(h.file.Name())
}

// mayRefuse returns how many clients may be refused while share percent are spared.
func (h *history) mayRefuse(share float64) int64 {
	const slack = 1e-9 // 99% of 100 is 99, whatever floating point makes of it
	clients := float64(len(h.totals))
	return int64(clients - max(math.Ceil(clients*share/100-slack), 1))
}

// lowest finds the lowest rate in like's period that spares the share, with a
// bucket of one period's worth, and then the lowest burst at that rate. Every
// candidate is tried on the real limiter.
func (h *history) lowest(ctx context.Context, algorithm string, like headgate.Rate, share float64) (headgate.Limit, error) {
	allowed := h.mayRefuse(share)
	rateOf := func(units int64) headgate.Rate {
		if unit, zone := like.Calendar(); unit != 0 {
			return headgate.PerCalendar(units, unit, zone)
		}
		return headgate.Per(units, like.Period())
	}
	spares := func(units, burst int64) (bool, error) {
		limit, err := build(algorithm, rateOf(units), burst)
		if err != nil {
			return false, err
		}
		clients, _, err := h.try(ctx, limit, allowed)
		return clients <= allowed, err
	}

	// No limit refuses a client whose whole traffic fits at once.
	enough := max(slices.Sorted(slices.Values(h.totals))[int64(len(h.totals))-allowed-1], 1)
	units, err := least(enough, func(n int64) (bool, error) { return spares(n, n) })
	burst := units
	if err == nil && (algorithm == tokenBucket || algorithm == leakyBucket) {
		burst, err = least(units, func(n int64) (bool, error) { return spares(units, n) })
	}
	if err != nil {
		return headgate.Limit{}, err
	}
	return build(algorithm, rateOf(units), burst)
}

// least returns the least number from 1 to enough that works, given that all
// above it do. It starts low, where a trial fails early and so costs little.
func least(enough int64, works func(int64) (bool, error)) (int64, error) {
	for fails := int64(0); enough-fails > 1; {
		n := min(2*fails+1, (fails+enough)/2)
		switch ok, err := works(n); {
		case err != nil:
			return 0, err
		case ok:
			enough = n
		default:
			fails = n
		}
	}
	return enough, nil
}

// try counts the clients and requests that a limit refuses. It stops once the clients exceed most.
func (h *history) try(ctx context.Context, limit headgate.Limit, most int64) (clients, requests int64, err error) {
	var clock replay.Clock
	limiter := clock.NewLimiter()
	defer limiter.Close()
	refused := make([]bool, len(h.totals))
	in := bufio.NewReaderSize(io.NewSectionReader(h.file, 0, h.traffic.Matched*hitSize), 64<<10)
	var hit [hitSize]byte
	field := func(i int) int64 { return int64(binary.LittleEndian.Uint64(hit[8*i:])) }
	for i := int64(0); i < h.traffic.Matched && clients <= most; i++ {
		if _, err := io.ReadFull(in, hit[:]); err != nil {
			return 0, 0, err
		}
		client := field(1)
		if h.totals[client] <= limit.Capacity() {
			continue
		}
		clock.Set(field(0))
		switch d := limiter.AllowN(ctx, limit, strconv.FormatInt(client, 36), field(2)); {
		case d.Err != nil:
			return 0, 0, d.Err
		case d.Allowed:
		case refused[client]:
			requests++
		default:
			refused[client], clients, requests = true, clients+1, requests+1
		}
	}
	return clients, requests, ctx.Err()
}

func (h *history) propose(ctx context.Context, limit headgate.Limit, share float64) (*Proposal, error) {
	keys := int64(len(h.totals))
	clients, requests, err := h.try(ctx, limit, keys)
	if err != nil {
		return nil, err
	}
	h.traffic.Caveat(limit)
	return &Proposal{
		Traffic: *h.traffic, Share: share, Rate: limit.Rate().String(), Burst: limit.Capacity(),
		Keys: keys, KeysSpared: keys - clients, Refused: requests,
	}, nil
}

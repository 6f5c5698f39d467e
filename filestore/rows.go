package filestore

import (
	"encoding/binary"
	"errors"
	"iter"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/memory"
)

// A batch is rows, one after another. docs/state-format.md describes them.

const (
	kindMask    = 0x0f
	clearedFlag = 0x10
	goneFlag    = 0x20

	// bbolt writes the last few batches again along with a new one, so they are kept small.
	batchBytes     = 16 << 10
	chargesPerRow  = 512
	batchAllowance = 64 // for the row that fills a batch
)

// appendBatches encodes rows as new batches.
func appendBatches(batches [][]byte, rows []memory.Row) [][]byte {
	var batch []byte
	for i, row := range rows {
		for rest := row.Charges; ; row.Cleared = false {
			if batch == nil {
				batch = make([]byte, 0, min(batchBytes, (len(rows)-i)*batchAllowance)+batchAllowance)
			}
			row.Charges, rest = rest[:min(len(rest), chargesPerRow)], rest[min(len(rest), chargesPerRow):]
			if batch = appendRow(batch, &row); len(batch) >= batchBytes {
				batches, batch = append(batches, batch), nil
			}
			if len(rest) == 0 {
				break
			}
		}
	}
	if batch != nil {
		batches = append(batches, batch)
	}
	return batches
}

func appendRow(to []byte, row *memory.Row) []byte {
	head := byte(row.Kind)
	if row.Cleared {
		head |= clearedFlag
	}
	if row.Gone {
		head |= goneFlag
	}
	to = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint64(append(to, head), row.ID.Hash), row.ID.Tag)
	if row.Gone {
		return to
	}
	state := &row.State
	for _, number := range [...]int64{row.Capacity, state.At, state.Expires - state.At, state.Units, state.Rest} {
		to = binary.AppendVarint(to, number)
	}
	if !row.Kind.ListsCharges() {
		return to
	}
	to = binary.AppendVarint(to, int64(len(row.Charges)))
	previous := state.At
	for _, charge := range row.Charges {
		to = binary.AppendVarint(binary.AppendVarint(to, charge.Expires-previous), charge.Units)
		if previous = charge.Expires; row.Kind == algorithm.Concurrency {
			to = append(to, charge.Lease[:]...)
		}
	}
	return to
}

// A decoder reads a batch or a record. After a fault it is bad, and gives zeros.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) bytes(n int) (taken []byte) {
	if d.bad = d.bad || len(d.rest) < n; d.bad {
		return make([]byte, n)
	}
	taken, d.rest = d.rest[:n], d.rest[n:]
	return taken
}

func (d *decoder) number() int64 {
	number, n := binary.Varint(d.rest)
	if d.bad = d.bad || n <= 0; d.bad {
		return 0
	}
	d.rest = d.rest[n:]
	return number
}

// row reuses the row's Charges.
func (d *decoder) row(row *memory.Row) {
	head := d.bytes(1)[0]
	*row = memory.Row{
		Kind: algorithm.Kind(head & kindMask), Cleared: head&clearedFlag != 0, Gone: head&goneFlag != 0,
		ID: rowID(d.bytes(rowIDBytes)), Charges: row.Charges[:0],
	}
	if d.bad = d.bad || row.Kind > algorithm.Concurrency || head&^(kindMask|clearedFlag|goneFlag) != 0; row.Gone {
		return
	}
	state := &row.State
	row.Capacity, state.At = d.number(), d.number()
	state.Expires, state.Units, state.Rest = state.At+d.number(), d.number(), d.number()
	if !row.Kind.ListsCharges() {
		return
	}
	charge := algorithm.Entry{Expires: state.At}
	for count := d.number(); count > 0 && !d.bad; count-- {
		charge.Expires += d.number()
		if charge.Units = d.number(); row.Kind == algorithm.Concurrency {
			charge.Lease = algorithm.LeaseID(d.bytes(len(charge.Lease)))
		}
		row.Charges = append(row.Charges, charge)
	}
}

func checkBatch(batch []byte) error {
	var row memory.Row
	for d := (decoder{rest: batch}); len(d.rest) > 0; {
		if d.row(&row); d.bad {
			return errors.New("a row of counters cannot be read")
		}
	}
	return nil
}

// rowsOf yields the rows of batches that were checked, and lets go of each batch as it ends.
func rowsOf(batches [][]byte) iter.Seq[*memory.Row] {
	return func(yield func(*memory.Row) bool) {
		var row memory.Row
		for i, batch := range batches {
			batches[i] = nil
			for d := (decoder{rest: batch}); len(d.rest) > 0; {
				if d.row(&row); !yield(&row) {
					return
				}
			}
		}
	}
}

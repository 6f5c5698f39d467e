package tables

import (
	"crypto/sha256"
	"hash/maphash"
	"math/bits"
	"net/netip"
	"strings"
	"unsafe"
)

// Rows is one version of a table. It is immutable.
//
// All rows lie in one string, grouped by the hash of their keys. The index of the
// groups is small enough to stay in the processor's cache, so a lookup usually
// waits for memory once. Neither holds a pointer for the garbage collector to follow.
type Rows struct {
	// Version is a short hash of the rows, whatever their order in the source.
	Version string
	// Warnings name what was passed over, or may have been misread.
	Warnings []string

	keys  KeyKind
	count int
	// data holds two fields for each row: its key, and its cells. A field is a
	// varint length and that many bytes. A group that had repeats ends in zeros.
	data   string
	starts []uint32 // of each group in data, and then data's length
	// lengths4 and lengths6 are those of the networks, longest first.
	lengths4, lengths6 []uint8
	findings           map[Inspector]any
}

const rowsPerGroup = 2

var seed = maphash.MakeSeed()

func groupOf(hash uint64, groups int) int {
	group, _ := bits.Mul64(hash, uint64(groups))
	return int(group)
}

// Len is the number of rows.
func (r *Rows) Len() int { return r.count }

// Bytes is the memory that the rows take.
func (r *Rows) Bytes() int { return len(r.data) + 4*len(r.starts) }

// A Row holds the cells of one row. It is empty if there is no such row.
type Row string

// withoutCells is a row of a table that keeps only its keys.
const withoutCells Row = "\x00"

// Cell returns the cell at a position of [Spec.Columns].
func (r Row) Cell(column int) (cell string) {
	rest := string(r)
	for i := 0; i <= column && rest != ""; i++ {
		cell, rest = cutField(rest)
	}
	return cell
}

func cutField(text string) (field, rest string) {
	length, i := 0, 0
	for ; text[i] >= 0x80; i++ {
		length |= int(text[i]&0x7f) << (7 * i)
	}
	length |= int(text[i]) << (7 * i)
	return text[i+1 : i+1+length], text[i+1+length:]
}

// Find returns the row of a value, in a table whose keys are not networks.
func (r *Rows) Find(value string) Row {
	if r.keys == SHA256 && value != "" {
		digest := sha256.Sum256(unsafe.Slice(unsafe.StringData(value), len(value))) // spares a long key a copy
		return r.find(string(digest[:]))
	}
	return r.find(value)
}

// FindAddress returns the row of the longest network that holds addr.
func (r *Rows) FindAddress(addr netip.Addr) Row {
	lengths := r.lengths6
	if addr.Is4() {
		lengths = r.lengths4
	}
	var room [17]byte
	for i := 0; i < len(lengths) && addr.IsValid(); i++ {
		if row := r.find(string(appendNetwork(room[:0], netip.PrefixFrom(addr, int(lengths[i]))))); row != "" {
			return row
		}
	}
	return ""
}

// appendNetwork writes a network's key: its length, then its 4 or 16 bytes.
func appendNetwork(key []byte, network netip.Prefix) []byte {
	addr := network.Masked().Addr()
	whole := addr.As16()
	return append(append(key, byte(network.Bits())), whole[16-addr.BitLen()/8:]...)
}

func (r *Rows) find(key string) Row {
	group := groupOf(maphash.String(seed, key), len(r.starts)-1)
	cells, found := search(r.data[r.starts[group]:r.starts[group+1]], key)
	switch {
	case !found:
		return ""
	case cells == "":
		return withoutCells
	}
	// A cell that outlives its request, as a counter's key may, must not keep a whole table alive.
	return Row(strings.Clone(cells))
}

func search(group, key string) (cells string, found bool) {
	for group != "" && group[0] != 0 {
		var other string
		other, group = cutField(group)
		if cells, group = cutField(group); other == key {
			return cells, true
		}
	}
	return "", false
}

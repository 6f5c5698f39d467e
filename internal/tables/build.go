package tables

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/maphash"
	"iter"
	"net/netip"
	"strings"
	"unicode/utf8"
	"unsafe"

	"github.com/cespare/xxhash/v2"
)

// blockBytes bounds each copy that a load makes. The runtime cannot interrupt a
// copy, so growing one large slice would hold up every request at a collection.
const blockBytes = 256 << 10

// A builder gathers the rows of one load.
type builder struct {
	spec *Spec
	// unit is what the source's rows are numbered by: "line" or "row".
	unit string
	// blank is set if the source has nothing but white space.
	blank    bool
	warnings []string
	skipped  map[string]*skippedRows // by reason

	// blocks holds three fields for each row: its number, its key and its cells.
	blocks             [][]byte
	rows, bytes        int
	key, cells         []byte
	lengths4, lengths6 [129]bool
}

type skippedRows struct{ count, warning int }

func newBuilder(spec *Spec) *builder {
	return &builder{spec: spec, unit: "line", skipped: map[string]*skippedRows{}}
}

func (b *builder) failf(number int, format string, args ...any) error {
	return &rowError{b.unit, number, fmt.Sprintf(format, args...)}
}

func (b *builder) warnf(format string, args ...any) {
	b.warnings = append(b.warnings, fmt.Sprintf(format, args...))
}

// skip passes over a row, with one warning for all that have the same reason.
func (b *builder) skip(number int, reason string) {
	if b.skipped[reason] == nil {
		b.skipped[reason] = &skippedRows{warning: len(b.warnings)}
		b.warnf("%s %d is skipped, as %s", b.unit, number, reason)
	}
	b.skipped[reason].count++
}

// add takes a row's key, and its cells in the order of [Spec.Columns].
func (b *builder) add(number int, key string, cells []string) error {
	if key = strings.TrimSpace(key); key == "" {
		b.skip(number, "it has no "+b.spec.KeyColumn)
		return nil
	}
	if problem := b.readKey(key); problem != "" {
		return b.failf(number, "%s", problem)
	}
	b.cells = b.cells[:0]
	for i, cell := range cells {
		if !isText(cell) {
			return b.failf(number, "%s %s", b.spec.Columns[i], notText)
		}
		if cell = strings.TrimSpace(cell); cell != "" && i < len(b.spec.Forms) && b.spec.Forms[i] != nil {
			var ok bool
			if cell, ok = b.spec.Forms[i].Read(cell); !ok {
				return b.failf(number, "%s must be %s", b.spec.Columns[i], b.spec.Forms[i].Want)
			}
		}
		b.cells = appendField(b.cells, cell)
	}

	size := len(b.key) + len(b.cells) + 4*binary.MaxVarintLen32
	if len(b.blocks) == 0 || size > cap(b.blocks[len(b.blocks)-1])-len(b.blocks[len(b.blocks)-1]) {
		b.blocks = append(b.blocks, make([]byte, 0, max(size, min(blockBytes, 1024+b.bytes))))
	}
	block := &b.blocks[len(b.blocks)-1]
	*block = binary.LittleEndian.AppendUint32(*block, uint32(number))
	before := len(*block)
	*block = appendField(appendField(*block, b.key), b.cells)
	b.rows, b.bytes = b.rows+1, b.bytes+len(*block)-before
	switch {
	case b.rows > MaxRows:
		return b.failf(number, "a table may have at most 1,000,000 rows")
	case b.bytes > MaxBytes:
		return errTooLarge
	}
	return nil
}

const notText = "is not UTF-8 text; in a spreadsheet, save the file as CSV UTF-8"

func isText(cell string) bool { return utf8.ValidString(cell) && strings.IndexByte(cell, 0) < 0 }

func appendField[Text string | []byte](to []byte, field Text) []byte {
	return append(binary.AppendUvarint(to, uint64(len(field))), field...)
}

// readKey sets b.key, or says what is wrong with the cell.
func (b *builder) readKey(cell string) (problem string) {
	what := b.spec.KeyColumn
	if what == "" {
		what = "the value"
	}
	switch b.spec.Keys {
	case SHA256:
		var err error
		// PostgreSQL writes a bytea with this prefix.
		b.key, err = hex.AppendDecode(b.key[:0], []byte(strings.TrimPrefix(cell, `\x`)))
		if err != nil || len(b.key) != sha256.Size {
			return what + " must be a SHA-256 digest, as 64 hex digits"
		}
	case Networks:
		network, ok := ParsePrefix(cell)
		if !ok {
			return what + " must be an address or a network, such as 192.0.2.7 or 10.0.0.0/8"
		}
		if b.key = appendNetwork(b.key[:0], network); network.Addr().Is4() {
			b.lengths4[network.Bits()] = true
		} else {
			b.lengths6[network.Bits()] = true
		}
	default:
		if b.spec.Normalise != nil {
			cell = b.spec.Normalise(cell)
		}
		if b.key = append(b.key[:0], cell...); cell == "" {
			return what + " is not a value that " + b.spec.By + " can have"
		} else if !isText(cell) {
			return what + " " + notText
		}
	}
	return ""
}

// ParsePrefix reads a network or a single address. An IPv4-mapped one is IPv4.
func ParsePrefix(text string) (netip.Prefix, bool) {
	p, err := netip.ParsePrefix(text)
	if err != nil {
		var addr netip.Addr
		addr, err = netip.ParseAddr(text)
		p = netip.PrefixFrom(addr.WithZone(""), addr.BitLen())
	}
	if p.Addr().Is4In6() && p.Bits() >= 96 {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
	}
	return p.Masked(), err == nil
}

// A gatheredRow is a row in a builder's blocks. whole is its key and cells, as [Rows] stores them.
type gatheredRow struct {
	number            int
	key, cells, whole string
}

func (b *builder) gathered() iter.Seq[gatheredRow] {
	return func(yield func(gatheredRow) bool) {
		for _, block := range b.blocks {
			for len(block) > 0 {
				row, text := gatheredRow{number: int(binary.LittleEndian.Uint32(block))}, view(block[4:])
				var rest string
				row.key, rest = cutField(text)
				row.cells, rest = cutField(rest)
				row.whole = text[:len(text)-len(rest)]
				if block = block[4+len(row.whole):]; !yield(row) {
					return
				}
			}
		}
	}
}

// view spares a copy. The bytes must not change while the string is in use.
func view(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// finish sorts the rows into their groups. A key may be repeated only with the same cells.
func (b *builder) finish() (*Rows, error) {
	groups := 1 + b.rows/rowsPerGroup
	starts := make([]uint32, groups+1)
	for row := range b.gathered() {
		starts[1+groupOf(maphash.String(seed, row.key), groups)] += uint32(len(row.whole))
	}
	for i := range groups {
		starts[i+1] += starts[i]
	}
	r := &Rows{keys: b.spec.Keys, starts: starts, lengths4: longestFirst(&b.lengths4), lengths6: longestFirst(&b.lengths6)}
	data, filled := make([]byte, b.bytes), make([]uint32, groups)
	var version uint64
	for row := range b.gathered() {
		group := groupOf(maphash.String(seed, row.key), groups)
		end := starts[group] + filled[group]
		switch cells, repeated := search(view(data[starts[group]:end]), row.key); {
		case !repeated:
			filled[group] += uint32(copy(data[end:], row.whole))
			r.count, version = r.count+1, version+xxhash.Sum64String(row.whole)
		case cells != row.cells:
			return nil, b.failf(row.number, "has the same %s as %s %d, and other cells", b.spec.KeyColumn, b.unit, b.firstWith(row.key))
		}
	}
	for _, skipped := range b.skipped {
		if skipped.count > 1 {
			b.warnings[skipped.warning] += fmt.Sprintf("; so are %d more", skipped.count-1)
		}
	}
	r.findings = b.inspect()
	r.data, r.Version, r.Warnings = view(data), fmt.Sprintf("%012x", version>>16), b.warnings
	return r, nil
}

func (b *builder) firstWith(key string) (number int) {
	for row := range b.gathered() {
		if row.key == key {
			return row.number
		}
	}
	return 0
}

func longestFirst(present *[129]bool) (lengths []uint8) {
	for length := len(present) - 1; length >= 0; length-- {
		if present[length] {
			lengths = append(lengths, uint8(length))
		}
	}
	return lengths
}

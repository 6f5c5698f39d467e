package tables

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

var customers = Spec{Name: "customer", KeyColumn: "api_key", Columns: []string{"plan", "tenant"}}

func read(spec Spec, source io.Reader) (*Rows, error) {
	b := newBuilder(&spec)
	if err := b.readText(source); err != nil {
		return nil, err
	}
	return b.finish()
}

func mustRead(t testing.TB, spec Spec, text string) *Rows {
	t.Helper()
	rows, err := read(spec, strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

const cleanCSV = "api_key,tenant,plan\nk1,Müller,free\nk2,globex,\n"

func TestEveryWayToSaveATableGivesTheSameRows(t *testing.T) {
	want := mustRead(t, customers, cleanCSV)
	if one, two := want.Find("k1"), want.Find("k2"); want.Len() != 2 || one.Cell(0) != "free" || one.Cell(1) != "Müller" || two.Cell(0) != "" || two.Cell(1) != "globex" {
		t.Fatalf("rows %q and %q", one, two)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.ReplaceAll(cleanCSV, ",", "\t"))
	for name, text := range map[string]string{
		"a BOM and CRLF":         "\ufeff" + strings.ReplaceAll(cleanCSV, "\n", "\r\n"),
		"CR":                     strings.ReplaceAll(cleanCSV, "\n", "\r"),
		"UTF-16 and tabs":        utf16,
		"semicolons":             "sep=;\n" + strings.ReplaceAll(cleanCSV, ",", ";"),
		"no last line end":       strings.TrimSpace(cleanCSV),
		"a title":                "API key,,\n,,\n# exported today\n" + cleanCSV,
		"empty rows and columns": "api_key,tenant,plan,,\nk1,Müller,free,,\n\n  \n,,,,\n# a note\nk2,globex,\n",
		"names as words":         "Plan ,Notes,API Key,TENANT\nfree,\"a, \"\"b\"\"\nc\",k1,Müller\n,,k2,globex\n",
		"spaces and quotes":      "\"api_key\", \"tenant\", \"plan\"\n k1 ,\u00a0Müller, \"free\"\nk2, globex, \n",
		"a repeated row":         cleanCSV + "k1,Müller,free\n",
		"Latin-1 in another":     "api_key,tenant,plan,city\nk1,Müller,free,K\xf6ln\nk2,globex,,\n",
		"JSON lines":             `{"api_key":"k1","tenant":"M\u00fcller","plan":"free","tags":[1]}` + "\n\n" + `{"tenant":"globex","apiKey":"k2","plan":null}`,
		"a JSON array":           `[{"api_key": "k2", "tenant": "globex"},` + "\n" + `{"api_key": "k1", "tenant": "Müller", "plan": "free"}]`,
	} {
		got, err := read(customers, iotest.OneByteReader(strings.NewReader(text)))
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got.Version != want.Version || got.Len() != 2 || got.Find("k1") != want.Find("k1") || got.Warnings != nil {
			t.Errorf("%s: %d rows, k1 is %q, warnings %q", name, got.Len(), got.Find("k1"), got.Warnings)
		}
	}
}

func TestAnErrorNamesTheRowAndQuotesNoCell(t *testing.T) {
	const head = "api_key,tenant,plan\n"
	hashed, networks := Spec{KeyColumn: "api_key", Keys: SHA256}, Spec{Keys: Networks}
	for _, c := range []struct {
		spec       Spec
		text, want string
	}{
		{customers, " \n", "is empty"},
		{customers, "SECRET,a,b\n", `has no header with the column "api_key"`},
		{customers, "api_kye,tenant,plan\n", `did you mean "api_kye"?`},
		{customers, "\napi_key,tenant\nSECRET,a\n", `line 2: has no column "plan"`},
		{customers, "api_key,tenant,plan,Plan\n", `two columns named "plan"`},
		{customers, "Title\n" + head + "k1,a,b\nSECRET,a", "line 4: has 2 of the header's 3 cells"},
		{customers, head + "SECRET,Acme, Inc.,pro\n", "line 2: has 4 cells, and the header 3"},
		{customers, head + "k1,\"a\nb\",c\nSECRET,a,\"pr", "line 4: has a quote that is not closed"},
		{customers, head + "SECRET,a,free\nk2,b,free\nSECRET,a,pro\n", "line 4: has the same api_key as line 2, and other cells"},
		{customers, head + "SECRET,M\xfcller,free\n", "line 2: tenant is not UTF-8"},
		{customers, "a\x00p\x00i\x00", "is not UTF-8"},
		{customers, "PK\x03\x04SECRET", "is a workbook"},
		{Spec{}, "\n<!DOCTYPE html><p>SECRET", "is a web page"},
		{Spec{}, strings.Repeat("SECRET", 20_000), "line 1: is longer than 64 KiB"},
		{customers, `{"api_key":"k"}` + "\n" + `{"api_key":"SECRET`, "row 2: is cut short"},
		{customers, `[{"api_key":"SECRET"}`, "row 2: is cut short"},
		{customers, `[{"api_key":"k"}] SECRET`, "row 2: is not valid JSON"},
		{customers, `{"api_key":SECRET}`, "row 1: is not valid JSON"},
		{customers, `["SECRET"]`, "row 1: is not a JSON object"},
		{customers, `{"api_key":"k","plan":["SECRET"]}`, "row 1: plan must be text"},
		{customers, `{"api_key":"k","apiKey":"SECRET"}`, "row 1: has two members named api_key"},
		{customers, `{"error":"SECRET"}`, `has no member "api_key"`},
		{hashed, "api_key\nSECRET\n", "line 2: api_key must be a SHA-256 digest"},
		{networks, "10.0.0.0/8\n\nSECRET\n", "line 3: the value must be an address or a network"},
	} {
		if _, err := read(c.spec, strings.NewReader(c.text)); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%.80q: got %v, want %s", c.text, err, c.want)
		}
	}
}

func TestARowIsReadUpToItsBoundAndNoFurther(t *testing.T) {
	const csvHead, jsonHead = "api_key,tenant,plan\nk1,a,b\n", `{"api_key":"k1"}`
	for _, c := range []struct{ head, open, close, tail, place string }{
		{csvHead, "k2,a,", "", "\nk3,a,b", "line 2: the next row "},
		{csvHead, "\"k2\n", `",a,b`, "\nk3,a,b", "line 2: the next row "},
		{jsonHead + "\n", `{"api_key":"k2","plan":"`, `"}`, "\n" + `{"api_key":"k3"}`, "row 2: "},
		{"[" + jsonHead + ",", `{"api_key":"k2","plan":"`, `"}`, `,{"api_key":"k3"}]`, "row 2: "},
	} {
		withRowOf := func(size int) *strings.Reader {
			return strings.NewReader(c.head + c.open + strings.Repeat("x", size-len(c.open+c.close)) + c.close + c.tail)
		}
		if rows, err := read(customers, withRowOf(maxRow)); err != nil || rows.Len() != 3 {
			t.Errorf("%q at the bound: %v", c.open, err)
		}
		for _, size := range []int{maxRow + 1, 3 * maxRow} {
			source := withRowOf(size)
			_, err := read(customers, source)
			if taken := int(source.Size()) - source.Len(); err == nil || err.Error() != c.place+errLongRow.Error() || taken > 2*maxRow {
				t.Errorf("%q with %d bytes: read %d, and got %v", c.open, size, taken, err)
			}
		}
	}
}

func TestWhatIsPassedOverGetsAWarning(t *testing.T) {
	for text, want := range map[string]string{
		cleanCSV + ",a,b\n,c,d\n":          "line 4 is skipped, as it has no api_key; so are 1 more",
		cleanCSV + "#k3,a,b\n":             "line 4 is skipped, as it starts with #",
		cleanCSV + cleanCSV:                "line 4 is skipped, as it repeats the header",
		cleanCSV + "Total,,7\n":            "line 4 looks like a row of totals, and is taken as a row like the others",
		`{"api_key": "k1", "tenant": "a"}`: `no row has a member "plan"`,
	} {
		if got := mustRead(t, customers, text).Warnings; len(got) != 1 || got[0] != want {
			t.Errorf("%q: got %q, want %s", text, got, want)
		}
	}
	if got := mustRead(t, Spec{}, cleanCSV).Warnings; len(got) != 1 || !strings.Contains(got[0], "give the table a column") {
		t.Errorf("a CSV file as a list: %q", got)
	}
}

func TestAList(t *testing.T) {
	rows := mustRead(t, Spec{}, "# users\nann\n  bob  # left\nc#d\n\"e f\",,\n\nann")
	for value, listed := range map[string]bool{"ann": true, "bob": true, "c#d": true, "e f": true, "Ann": false, "c": false, "": false, "# users": false} {
		if (rows.Find(value) != "") != listed || rows.Len() != 4 {
			t.Errorf("%q among %d rows: listed should be %v", value, rows.Len(), listed)
		}
	}
}

func TestAHashedTableIsFoundByTheValueAndNotByItsDigest(t *testing.T) {
	one, two := sha256.Sum256([]byte("k1")), sha256.Sum256([]byte("k2"))
	rows := mustRead(t, Spec{Keys: SHA256}, fmt.Sprintf("%X\n\\x%x\n%x\n", one, two, sha256.Sum256(nil)))
	for value, listed := range map[string]bool{"k1": true, "k2": true, "k3": false, "": false, fmt.Sprintf("%x", two): false, string(two[:]): false} {
		if (rows.Find(value) != "") != listed {
			t.Errorf("%q: listed should be %v", value, listed)
		}
	}
}

func TestTheLongestNetworkWins(t *testing.T) {
	address := rapid.Custom(func(t *rapid.T) netip.Addr {
		raw := make([]byte, rapid.SampledFrom([]int{4, 16}).Draw(t, "size"))
		for _, i := range []int{0, 1, len(raw) - 1} {
			raw[i] = rapid.SampledFrom([]byte{0, 1, 0x80, 0xff}).Draw(t, "byte")
		}
		addr, _ := netip.AddrFromSlice(raw)
		return addr
	})
	rapid.Check(t, func(t *rapid.T) {
		text, client, want := "network,name\n", address.Draw(t, "client"), netip.Prefix{}
		for _, addr := range rapid.SliceOf(address).Draw(t, "networks") {
			network := netip.PrefixFrom(addr, rapid.IntRange(0, addr.BitLen()).Draw(t, "bits"))
			if text += fmt.Sprintf("%s,%s\n", network, network.Masked()); network.Contains(client) && network.Bits() > want.Bits() {
				want = network.Masked()
			}
		}
		rows, err := read(Spec{Keys: Networks, KeyColumn: "network", Columns: []string{"name"}}, strings.NewReader(text))
		if err != nil {
			t.Fatal(err)
		}
		if got, _ := netip.ParsePrefix(rows.FindAddress(client).Cell(0)); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
	rows := mustRead(t, Spec{Keys: Networks}, "; a published list\n192.0.2.0/24 ; SBL1\n::ffff:198.51.100.7#mapped\n")
	if rows.FindAddress(netip.MustParseAddr("192.0.2.9")) == "" || rows.FindAddress(netip.MustParseAddr("198.51.100.7")) == "" || rows.FindAddress(netip.Addr{}) != "" {
		t.Error("a list with comments was misread")
	}
}

func TestRowsHoldWhatAMapDoes(t *testing.T) {
	cell := rapid.OneOf(rapid.StringMatching(`[ab]{0,2}`), rapid.Map(rapid.IntRange(120, 20_000), func(n int) string { return strings.Repeat("x", n) }))
	rapid.Check(t, func(t *rapid.T) {
		b, want := newBuilder(&customers), rapid.MapOf(cell, rapid.SliceOfN(cell, 2, 2)).Draw(t, "rows")
		for range rapid.IntRange(1, 2).Draw(t, "copies") {
			for key, cells := range want {
				_ = b.add(1, key, cells)
			}
		}
		delete(want, "")
		rows, err := b.finish()
		if err != nil || rows.Len() != len(want) {
			t.Fatalf("%v, %v", rows, err)
		}
		for key, cells := range want {
			if row := rows.Find(key); row == "" || row.Cell(0) != cells[0] || row.Cell(1) != cells[1] || rows.Find(key+"c") != "" {
				t.Fatalf("%q has the row %q", key, row)
			}
		}
	})
}

func TestAMillionRowsTakeTheStatedMemoryAndOneMoreIsRefused(t *testing.T) {
	b := newBuilder(&Spec{Keys: Networks})
	address := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}) }
	for i := range MaxRows {
		if err := b.add(i+1, address(i).String()+"/32", nil); err != nil {
			t.Fatal(err)
		}
	}
	rows, err := b.finish()
	if err != nil || rows.Len() != MaxRows || rows.Bytes()/MaxRows != 9 {
		t.Fatalf("%d rows in %d bytes, %v", rows.Len(), rows.Bytes(), err)
	}
	if rows.FindAddress(address(MaxRows-1)) == "" || rows.FindAddress(address(MaxRows)) != "" {
		t.Error("the last row, or one past it, is wrong")
	}
	if err := b.add(MaxRows+1, "192.0.2.1", nil); err == nil || err.Error() != "line 1000001: a table may have at most 1,000,000 rows" {
		t.Errorf("got %v", err)
	}
}

func TestALookupAllocatesOnlyItsRow(t *testing.T) {
	key := strings.Repeat("k", 50)
	hashed := mustRead(t, Spec{Keys: SHA256, KeyColumn: "key", Columns: []string{"tenant"}}, fmt.Sprintf("key,tenant\n%x,twelve-chars\n", sha256.Sum256([]byte(key))))
	networks, client := mustRead(t, Spec{Keys: Networks}, "2001:db8::/32\n2001:db8:1::/48"), netip.MustParseAddr("2001:db8::1")
	if n := testing.AllocsPerRun(10, func() { hashed.Find(key); hashed.Find("other"); networks.FindAddress(client) }); n > 1 {
		t.Errorf("%v allocations", n)
	}
	if got := len(hashed.data) + 4/rowsPerGroup; got != 49 {
		t.Errorf("a row takes %d bytes, and the manual says 49", got)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range []string{cleanCSV, `[{"api_key":"k1","plan":1}]`, "10.0.0.0/8 ; a\r\n\"b\"", "\xff\xfea\x00"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, spec := range []Spec{customers, {}, {Keys: Networks}, {Keys: SHA256, KeyColumn: "api_key"}} {
			b := newBuilder(&spec)
			if b.readText(strings.NewReader(text)) != nil {
				continue
			}
			rows, err := b.finish()
			for row := range b.gathered() {
				if err == nil && rows.find(row.key) == "" {
					t.Fatalf("the row on line %d is lost", row.number)
				}
			}
		}
	})
}

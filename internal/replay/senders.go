package replay

import (
	"strings"

	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/rules"
)

// sender returns who sent the request that was last described: the value of
// --field key, or else the address, the column "key", or the first attribute
// that a rule counts by. It is empty if the line has none of them.
func (d *describer) sender(record *accesslog.Record, policy *rules.Set) string {
	key := record.Extra[keyColumn]
	if record.IP != "" && !d.keyIsClient && (key == "" || len(d.fields["key"]) == 0) {
		d.namedByAddress = true
		var room [len("255.255.255.255")]byte
		if ip := d.request.IP; ip.Is4() && string(ip.AppendTo(room[:0])) == record.IP {
			return record.IP // the usual case, without an allocation
		}
		return policy.AddressKey(&d.request)
	}
	for i := range d.places {
		if p := &d.places[i]; record.Extra[i] != "" && (p.isKey || i == keyColumn) {
			p.namedSender = true
			return record.Extra[i]
		}
	}
	return ""
}

// sendersBy says what sender has named clients by, or is empty if it has named none.
func (d *describer) sendersBy() string {
	var sources []string
	if d.namedByAddress {
		sources = append(sources, "address")
	}
	if d.places[keyColumn].namedSender {
		sources = append(sources, describeColumns(columnsOf("key", d.fields)))
	}
	for i, p := range d.places {
		if p.namedSender && i != keyColumn {
			sources = append(sources, Printable(d.extras[i].Name))
		}
	}
	return strings.Join(sources, " or ")
}

const noSenders = "The log names no client, so the result cannot say who was refused. If a column does, pass --field key=COLUMN."

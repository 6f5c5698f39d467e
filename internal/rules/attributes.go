package rules

import "net/netip"

// Attributes is the source of one request's attributes, under one version of the
// policy. It reads each when it is first asked for and keeps the result, so ask
// one Attributes everything about a request. It is not safe for concurrent use,
// and the request must not change meanwhile.
type Attributes struct {
	set     *Set
	request Request // a copy, so that the caller's can stay on its stack

	// An ordinary request has so few attributes that they need no allocation.
	firstRead [12]readAttribute
	reads     int
	laterRead map[attributeRef]attributeValue

	query, cookies pairs

	// path and otherPaths are the readings of the request's path: see [readingsOf].
	path       string
	otherPaths []string
	pathRead   bool
	// route is the pattern that matched the rule in hand, and routed the reading
	// that it matched; path.NAME comes from them.
	route  *pathPattern
	routed string

	// pinned and pinnedValues are the parts of a key that the caller gave outright.
	pinned       []*attribute
	pinnedValues []string

	// fault is why the rule in hand cannot be judged, if it cannot.
	fault *UnreadableError
	modes ModeSource
	token token
	// unloaded is a table that the rule in hand needs, and that has yet to load.
	unloaded *tableUse

	addressText string
	keyBytes    int // in the keys made so far
	large       *largeRequest
}

// attributeRef tells apart the values that path.NAME has under different patterns.
type attributeRef struct {
	attribute *attribute
	route     *pathPattern
}

type readAttribute struct {
	ref   attributeRef
	value attributeValue
}

// attributeValue is what a request has for an attribute, normalised.
type attributeValue struct {
	// first is empty if the attribute is absent.
	first string
	// all is nil unless the request repeats the attribute with different values.
	all *textSet
	// err is the reason why there is no one value to make a key or a cost from.
	err *RequestError
}

// Attributes returns the source of r's attributes. It has read nothing yet.
func (s *Set) Attributes(r *Request) Attributes { return Attributes{set: s, request: *r} }

// Init is [Set.Attributes] in place, for a zero Attributes. It spares each request a large copy.
func (v *Attributes) Init(s *Set, r *Request) { v.set, v.request = s, *r }

// Set returns the version of the policy that the attributes are read for.
func (v *Attributes) Set() *Set { return v.set }

// Request returns the request that the attributes are read from.
func (v *Attributes) Request() *Request { return &v.request }

func (v *Attributes) ref(a *attribute) attributeRef {
	if a.source().kind == attrPathName {
		return attributeRef{a, v.route}
	}
	return attributeRef{attribute: a}
}

func (v *Attributes) get(a *attribute) attributeValue {
	ref := v.ref(a)
	for i := range v.reads {
		if known := &v.firstRead[i]; known.ref == ref {
			return known.value
		}
	}
	if v.laterRead != nil {
		if value, known := v.laterRead[ref]; known {
			return value
		}
	}
	fault := v.fault
	value, costly := v.read(a)
	switch {
	case !costly, v.fault != fault: // each rule that asks must meet the fault
	case v.reads < len(v.firstRead):
		next := &v.firstRead[v.reads]
		next.ref, next.value = ref, value
		v.reads++
	case v.laterRead == nil:
		v.laterRead = map[attributeRef]attributeValue{ref: value}
	default:
		v.laterRead[ref] = value
	}
	return value
}

// read is the one place where an attribute is taken from the request. costly is
// false if finding the value again takes no more than looking it up.
func (v *Attributes) read(a *attribute) (value attributeValue, costly bool) {
	for i, pinned := range v.pinned {
		if pinned.text == a.text && a.kind != attrIP {
			return attributeValue{first: a.normalise(v.pinnedValues[i])}, true
		}
	}
	if logged := v.request.Logged.value(a); logged != "" {
		return attributeValue{first: logged}, false
	}
	switch a.kind {
	case attrIP:
		return attributeValue{first: v.addressKey()}, false
	case attrPath:
		return attributeValue{first: v.reading(0)}, false
	case attrCaller:
		return attributeValue{first: v.request.Attrs[a.name]}, false
	case attrMethod:
		return attributeValue{first: a.normalise(v.request.Method)}, true
	case attrHost:
		return attributeValue{first: a.normalise(v.request.Host)}, true
	case attrPathName:
		return attributeValue{first: v.route.capture(v.routed, a.name)}, true
	case attrHeader:
		lines := v.request.Header[a.name]
		if len(lines) == 1 {
			return attributeValue{first: a.normaliseHeader(lines[0])}, true
		}
		return a.valueOf(lines), len(lines) > 0
	case attrBearer:
		return v.readBearer(a), true
	case attrJWT:
		return v.readClaim(a), false
	case attrBodyBytes, attrJSON, attrForm:
		return v.readBody(a), true
	case attrTable:
		return v.readCell(a), false
	case attrTableRow:
		return v.readRow(a.table)
	case attrQuery:
		return v.readPair(a, &v.query, querySyntax, []string{v.request.Query})
	default:
		return v.readPair(a, &v.cookies, cookieSyntax, v.request.Header["Cookie"])
	}
}

func (v *Attributes) readPair(a *attribute, from *pairs, syntax pairSyntax, lines []string) (value attributeValue, costly bool) {
	var room [2]string
	found, searched := from.find(syntax, lines, a.name, room[:0])
	// Remembering that a name is absent is not worth an allocation: from bounds its own work.
	return a.valueOf(found), len(found) > 0 || searched && v.reads < len(v.firstRead)
}

func (a *attribute) valueOf(sent []string) (value attributeValue) {
	for i, text := range sent {
		switch text = a.normalise(text); {
		case i == 0:
			value.first = text
		case value.all != nil:
			value.all.add(text)
		case text != value.first:
			value.all = &textSet{}
			value.all.add(value.first)
			value.all.add(text)
			value.err = &RequestError{a.text, "is repeated with different values"}
		}
	}
	return value
}

// readings returns how many readings the path has.
func (v *Attributes) readings() int {
	if !v.pathRead {
		v.path, v.otherPaths = readingsOf(v.request.Path)
		v.pathRead = true
	}
	return 1 + len(v.otherPaths)
}

func (v *Attributes) reading(i int) string {
	if v.readings(); i == 0 {
		return v.path
	}
	return v.otherPaths[i-1]
}

// address is the one that the client came from, which alone can earn an exception.
func (v *Attributes) address() netip.Addr { return v.request.IP.Unmap().WithZone("") }

func (v *Attributes) addressKey() string {
	if v.addressText != "" {
		return v.addressText
	}
	switch addr := CountedAddr(v.address()); {
	case !addr.IsValid():
		v.addressText = v.request.Client
	case addr.Is4() || v.set.ipv6Prefix == 128:
		v.addressText = addr.String()
	default:
		v.addressText = netip.PrefixFrom(addr, v.set.ipv6Prefix).Masked().String()
	}
	return v.addressText
}

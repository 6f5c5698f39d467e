package rules

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate/internal/spelling"
	"github.com/headgate/headgate/internal/yamlfile"
)

// isMeant reports whether the file writes !!str before a value, to say that it is meant as it stands.
func isMeant(v yamlfile.Value) bool {
	return v.Node.Style&yaml.TaggedStyle != 0 && v.Node.Tag == "!!str"
}

// warnOfValue warns of a value in a match or an except that is unlikely ever to equal a request's.
func warnOfValue(v yamlfile.Value, a *attribute, text string) {
	if isMeant(v) {
		return
	}
	advice := ""
	switch {
	case a.kind == attrMethod:
		advice = methodAdvice(text)
	case a.kind != attrPath && a.kind != attrHost && isWord(text):
	default:
		advice = cmp.Or(pastedAdvice(text), patternAdvice(a, text), listAdvice(a, text), encodingAdvice(a, text))
	}
	if advice != "" {
		v.Warnf("%s %s", yamlfile.Quote(text), advice)
	}
}

var (
	usualMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY"}
	// otherMethods are those of WebDAV, its extensions, and caches.
	otherMethods = strings.Fields(`ACL BAN BIND CHECKIN CHECKOUT COPY LABEL LINK LOCK MERGE MKACTIVITY MKCALENDAR MKCOL MKWORKSPACE MOVE
		NOTIFY ORDERPATCH PROPFIND PROPPATCH PURGE REBIND REPORT SEARCH SUBSCRIBE UNBIND UNCHECKOUT UNLINK UNLOCK UNSUBSCRIBE UPDATE VERSION-CONTROL`)
)

func methodAdvice(text string) string {
	switch method := strings.ToUpper(text); {
	case method == "ALL", method == "ANY", method == ".*":
		return "is taken for the name of a method, which no request has; to cover every method, leave method out"
	case strings.HasPrefix(method, "!"):
		return negationAdvice
	case strings.Contains(method, "*"), slices.Contains(usualMethods, method), slices.Contains(otherMethods, method):
		return ""
	default:
		return "is not a known HTTP method" + spelling.Hint(method, usualMethods)
	}
}

const negationAdvice = "is compared as it stands, and ! negates nothing; put the value under except"

var variable = regexp.MustCompile(`\$\{\w|\{\{.*\}\}|\$\(\w+\)|^\$[A-Z_]{2,}$|^%[A-Z_]{3,}%$`)

// pastedAdvice is for what a word processor, a page or a template leaves in a value.
func pastedAdvice(text string) string {
	switch odd := yamlfile.OddSpace(text); {
	case odd != "":
		return "has " + odd + "; type it again"
	case strings.IndexAny(text, "“”‘’„«") == 0:
		return `has curly quotes, which are part of the value; use " or '`
	case strings.ContainsAny(text, "${%") && variable.MatchString(text):
		return "is compared as it stands, since a policy has no variables; fill it in before Headgate reads the file"
	}
	return ""
}

var (
	// regexpSyntax leaves alone 10.*, Mozilla/5.*, /acme.billing.* and *.*, which are likely globs.
	regexpSyntax = regexp.MustCompile(`(?:^|/|\()(?:[^./*]*[^./*\d])?\.\*|\.\+|\\[dwsb./]|\[[^\]]*(?:\w-\w|\^)[^\]]*\]|\][+*]|\([^)]*\|[^)]*\)|\(\?|^\^|^~|.\$$`)
	// regexpSegment is a whole segment that a regular expression leaves open.
	regexpSegment = regexp.MustCompile(`^\(?(?:\[[^\]]*\]|\\[dw])[+*]?\)?$`)
	// routerSegment is a variable segment in Flask, Django, Next.js, Remix, Play or printf.
	routerSegment = regexp.MustCompile(`^(?:<[^>]+>|\[[A-Za-z_]+\]|\$[a-z]*[Ii]d|%[sd]|\+)$`)
	// routerRest is the rest of a path in gin, Rails, Next.js, Bazel or NATS.
	routerRest = regexp.MustCompile(`^(?:\*(?:(?:file|sub)?path|rest|splat|any|all|action|wildcard|glob)|\[\[?\.\.\.\w+\]\]?|<path:\w+>|\.\.\.|>|\(?\.[*+]\)?)$`)
)

// patternAdvice is for the pattern syntax of other tools.
func patternAdvice(a *attribute, text string) string {
	if a.kind == attrPath {
		return pathAdvice(text)
	}
	switch {
	case strings.ContainsAny(text, `*+\[(^~$`) && regexpSyntax.MatchString(text):
		advice := "looks like a regular expression, but only * is special, and stands for any run of characters"
		return advice + suggestion(withoutRegexp.Replace(text), "; for several values write a list")
	case strings.HasPrefix(text, "!"):
		return negationAdvice
	case a.kind == attrHost && strings.HasPrefix(text, "."):
		return "matches no host; for the names under it write " + yamlfile.Quote("*"+text)
	case a.kind == attrHost && slices.Contains([]string{"all", "any", "_"}, strings.ToLower(text)):
		return "is taken for a host's name; to cover every host, leave host out"
	}
	return ""
}

var withoutRegexp = strings.NewReplacer("(.*)", "*", "(.+)", "*", ".*", "*", ".+", "*", `\.`, ".", `\/`, "/", "^", "", "$", "", "~", "")

// suggestion offers fixed, unless some syntax is left in it.
func suggestion(fixed, otherwise string) string {
	if strings.ContainsAny(fixed, `\[]()|<>+`) {
		return otherwise
	}
	return "; did you mean " + yamlfile.Quote(fixed) + "?"
}

func pathAdvice(text string) string {
	if !strings.ContainsAny(text, `*+\[(<>$%`) && !strings.Contains(text, "...") {
		return ""
	}
	segments, names := strings.Split(strings.ReplaceAll(text, "[^/]", "[^_]"), "/"), 0
	foreign := regexpSyntax.MatchString(text)
	for i, segment := range segments {
		switch bare := strings.TrimSuffix(segment, "$"); {
		case routerRest.MatchString(bare):
			segments[i], foreign = "*", true
		case regexpSegment.MatchString(bare), routerSegment.MatchString(bare):
			if segments[i], foreign = "{id}", true; names > 0 {
				segments[i] = "{id" + strconv.Itoa(names+1) + "}"
			}
			names++
		}
	}
	if !foreign {
		return ""
	}
	advice := "looks like a regular expression or another tool's pattern, but only * (any run of characters) and {name} (one segment) are special"
	return advice + suggestion(withoutRegexp.Replace(strings.Join(segments, "/")), "; for several paths write a list")
}

var (
	listSeparator = regexp.MustCompile(`\s*[,|;\n]\s*(?:- +)?|\s+- *|\s+(?:or|OR)\s+`)
	pathSeparator = regexp.MustCompile(`(?:\s*[,|;]\s*|\s+(?:- *|or |OR )?)([/*])`)
	listItem      = regexp.MustCompile(`^[\w.*@+/:-]+=*$`)

	// listHeaders hold commas or semicolons in the ordinary course.
	listHeaders = regexp.MustCompile(`^(?:Accept|Content-|If-|Sec-|Access-Control-|Grpc-Accept|(?:Cache-Control|Connection|Via|Te|Forwarded|X-Forwarded-For|Prefer|Cookie)$)`)
)

// listAdvice is for a list that is written as one string.
func listAdvice(a *attribute, text string) string {
	if !strings.ContainsAny(text, ",|; \n") {
		return ""
	}
	var items []string
	switch inner := strings.TrimPrefix(strings.Trim(text, "[],"), "-"); {
	case a.kind == attrPath:
		items = strings.Split(pathSeparator.ReplaceAllString(text, "\n$1"), "\n")
	case a.kind == attrHeader && listHeaders.MatchString(a.name):
	default:
		items = listSeparator.Split(strings.TrimSpace(inner), -1)
		if len(items) == 1 && (a.kind == attrCookie || a.kind == attrHeader && strings.HasPrefix(a.name, "X-")) {
			items = strings.Fields(inner)
		}
		if slices.ContainsFunc(items, func(item string) bool { return !listItem.MatchString(withoutScheme(item)) }) {
			return ""
		}
	}
	if len(items) < 2 {
		return ""
	}
	for i := range items {
		items[i] = yamlfile.Quote(items[i])
	}
	if len(items) > mostDescribed {
		items = append(items[:mostDescribed], "…")
	}
	return "is one value, not a list; did you mean [" + strings.Join(items, ", ") + "]?"
}

func withoutScheme(credentials string) string {
	if scheme, rest, _ := strings.Cut(credentials, " "); usualScheme(scheme) != "" {
		return rest
	}
	return credentials
}

func encodingAdvice(a *attribute, text string) string {
	if a.kind == attrQuery && strings.Contains(text, "%") {
		if decoded, err := url.PathUnescape(text); err == nil {
			return "is compared with the decoded parameter; did you mean " + yamlfile.Quote(decoded) + "?"
		}
	}
	if a.kind == attrHost && strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) {
		return "is not how clients send a host's name; write its xn-- form"
	}
	return ""
}

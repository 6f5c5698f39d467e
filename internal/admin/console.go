package admin

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"sync"
)

//go:embed console
var consoleFiles embed.FS

// consolePage is one document with its style and scripts inside, so that nothing
// else has to be served without a token. The policy allows those and no other.
var consolePage = sync.OnceValues(func() (page, securityPolicy string) {
	read := func(names ...string) (text, hash string) {
		for _, name := range names {
			content, _ := consoleFiles.ReadFile("console/" + name) // embedded
			// A browser hashes the text with its line ends normalised.
			text += strings.ReplaceAll(string(content), "\r\n", "\n")
		}
		sum := sha256.Sum256([]byte(text))
		return text, "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
	}
	html, _ := read("index.html")
	style, styleHash := read("style.css")
	script, scriptHash := read("dom.js", "charts.js", "views.js", "fleet.js", "explain.js", "actions.js", "usage.js", "main.js")
	page = strings.NewReplacer("<style></style>", "<style>"+style+"</style>", "<script></script>", "<script>"+script+"</script>").Replace(html)
	return page, "default-src 'none'; connect-src 'self'; img-src data:; style-src " + styleHash + "; script-src " + scriptHash +
		"; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
})

func writeConsole(w http.ResponseWriter, status int) {
	page, securityPolicy := consolePage()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", securityPolicy)
	w.WriteHeader(status)
	_, _ = io.WriteString(w, page)
}

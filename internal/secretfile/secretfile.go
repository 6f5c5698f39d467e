// Package secretfile reads a password or a token from a file.
package secretfile

import (
	"os"
	"strings"
)

// Read returns the file's text without the byte order mark, spaces and line breaks
// that an editor or a shell may have put around it.
func Read(path string) (string, error) {
	content, err := os.ReadFile(path)
	return strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff")), err
}

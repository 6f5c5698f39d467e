package envoy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/watch"
	"github.com/headgate/headgate/internal/yamlfile"
)

// maxConfigBytes bounds all the files of a config together.
const maxConfigBytes = 8 << 20

// readFiles returns every file at or under path, in the order of their names. It
// follows symbolic links and skips names that start with a dot, which together
// read a Kubernetes ConfigMap once.
func readFiles(path string) ([]watch.File, error) {
	r := fileReader{budget: maxConfigBytes}
	err := r.read(path, nil)
	return r.files, err
}

type fileReader struct {
	files  []watch.File
	budget int
}

func (r *fileReader) read(path string, parents []os.FileInfo) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case info.Mode().IsRegular():
		return r.readFile(path)
	case !info.IsDir():
		return fmt.Errorf("%s is neither a file nor a directory", path)
	case slices.ContainsFunc(parents, func(parent os.FileInfo) bool { return os.SameFile(parent, info) }):
		return fmt.Errorf("%s links to a directory that contains it", path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		if err := r.read(filepath.Join(path, entry.Name()), append(parents, info)); err != nil {
			return err
		}
	}
	return nil
}

func (r *fileReader) readFile(path string) error {
	file, err := watch.ReadFile(path, r.budget)
	if err != nil {
		return err
	}
	if r.budget -= len(file.Data); r.budget < 0 {
		return fmt.Errorf("%s takes the config past its limit of %d MiB", path, maxConfigBytes>>20)
	}
	r.files = append(r.files, file)
	return nil
}

func versionOf(files []watch.File) string {
	hash := sha256.New()
	for _, f := range files {
		fmt.Fprintf(hash, "%d:", len(f.Data))
		hash.Write(f.Data)
	}
	return hex.EncodeToString(hash.Sum(nil)[:6])
}

// IsConfig tells an Envoy config from a policy: it is a directory, or a file with
// a domain or descriptors at its top.
func IsConfig(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return err == nil && info.IsDir()
	}
	file, err := watch.ReadFile(path, maxConfigBytes)
	if err != nil {
		return false
	}
	root, ok := yamlfile.Peek(file.Data, dialect)
	if !ok {
		return false
	}
	top, _ := root.Entries()
	return slices.ContainsFunc(top, func(e yamlfile.Entry) bool { return e.Name == "domain" || e.Name == "descriptors" })
}

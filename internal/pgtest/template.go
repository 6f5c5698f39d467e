package pgtest

import (
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// template is what initdb made for the first server. Copying it is several times faster.
var template struct {
	sync.Mutex
	files []templateFile
}

type templateFile struct {
	path  string
	isDir bool
	data  []byte
}

func (s *Server) initData() {
	template.Lock()
	defer template.Unlock()
	if template.files == nil {
		s.run("initdb", "--pgdata", s.data(), "--username=postgres", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
		template.files = readTree(s)
		return
	}
	for _, file := range template.files {
		path := filepath.Join(s.data(), file.path)
		if file.isDir {
			must(s.t, os.Mkdir(path, 0o700))
		} else {
			must(s.t, os.WriteFile(path, file.data, 0o600))
		}
		giveToServer(s.t, path)
	}
}

func readTree(s *Server) (files []templateFile) {
	tree := os.DirFS(s.data())
	must(s.t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		file := templateFile{path: path, isDir: entry.IsDir()}
		if !file.isDir {
			file.data, err = fs.ReadFile(tree, path)
		}
		files = append(files, file)
		return err
	}))
	return files
}

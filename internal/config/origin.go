package config

import (
	"os"
	"path/filepath"
)

// origin is all that a config's values may reach outside their own text.
type origin struct {
	locate func(path string) string // every path in a config passes through it
	getenv func(name string) string
}

// originAt starts relative paths at dir, or at the working directory if dir is empty.
func originAt(dir string) origin {
	return origin{getenv: os.Getenv, locate: func(path string) string {
		if dir == "" || filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}}
}

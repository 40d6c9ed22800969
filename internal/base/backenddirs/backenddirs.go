// Package backenddirs knows where installs of ggml keep their loadable backends.
package backenddirs

import "path/filepath"

// Beside lists the folders to search, given the one that holds libggml-base.
func Beside(lib string) []string {
	dirs := []string{lib}
	for _, dir := range []string{"ggml", "ggml/backends0", "../libexec", "../bin"} {
		dirs = append(dirs, filepath.Join(lib, dir))
	}
	return dirs
}

package driver

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/ggml/ggml/internal/base/atomicfile"
)

// CacheEntry is the path of a file in the user's cache directory, or empty if there is no such
// directory. An entry that is damaged or cannot be written costs only the time to make it again.
type CacheEntry string

// cacheEntry returns the entry of a name, and of all else that its content depends on.
func cacheEntry(name string, key ...any) CacheEntry {
	root, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return CacheEntry(filepath.Join(root, "ggml-go", fmt.Sprintf("%s-%.12x", name, sha256.Sum256(fmt.Append(nil, key...)))))
}

// Read returns the content. A file starts with the hash of that, as the driver trusts what it is given.
func (e CacheEntry) Read() (content []byte, ok bool) {
	file, err := os.ReadFile(string(e))
	if err != nil || len(file) < sha256.Size || sha256.Sum256(file[sha256.Size:]) != [sha256.Size]byte(file) {
		return nil, false
	}
	return file[sha256.Size:], true
}

// Write sets the content, if it can.
func (e CacheEntry) Write(content []byte) {
	if e != "" && os.MkdirAll(filepath.Dir(string(e)), 0o700) == nil {
		_ = atomicfile.Write(string(e), func(w io.Writer) error {
			sum := sha256.Sum256(content)
			_, err := w.Write(append(sum[:], content...))
			return err
		})
	}
}

// CompileCached is Compile through the cache.
func (c *Compiler) CompileCached(source string, arch int) ([]byte, error) {
	entry := cacheEntry(fmt.Sprintf("kernels-sm%d-nvrtc%s", arch, c.Version), source)
	if image, ok := entry.Read(); ok && len(image) > 0 {
		return image, nil
	}
	image, err := c.Compile(source, arch)
	if err == nil {
		entry.Write(image)
	}
	return image, err
}

// VerdictEntry returns the entry for what is known of source on d, with this driver, compiler and cuBLAS.
func (c *Compiler) VerdictEntry(source string, d Device) CacheEntry {
	// The driver's interface tells only which CUDA it runs, and its kernel module tells the release.
	release, _ := os.ReadFile("/sys/module/nvidia/version")
	return cacheEntry(fmt.Sprintf("verdict-sm%d-nvrtc%s", d.Arch, c.Version), source, d.Name, d.BusID, d.libraries, release)
}

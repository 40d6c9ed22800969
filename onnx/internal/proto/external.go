package proto

import (
	"cmp"
	"os"
	"path/filepath"
	"strconv"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/onnx/internal/array"
)

// externalFiles reads the tensors that a model keeps in files beside it.
type externalFiles struct {
	model   string // its path
	tensors map[externalPlace]*array.Array
	taken   map[string]int64 // bytes, from each file
}

// externalPlace identifies the elements of a tensor, which tied weights share.
type externalPlace struct {
	path   string
	offset int64
	typ    array.Type
	count  int
}

func newExternalFiles(model string) *externalFiles {
	return &externalFiles{model, map[externalPlace]*array.Array{}, map[string]int64{}}
}

// read returns the declared tensor from the place that its external_data entries give.
func (e *externalFiles) read(declared *array.Array, entries map[string]string) (*array.Array, error) {
	location := entries["location"]
	if e == nil {
		return nil, fault.New(fault.ErrUnsupported, "its data is in the file %q, so the model must be loaded from a path", location)
	}
	size := int64(declared.Len() * declared.Type().Size())
	offset, err := strconv.ParseInt(cmp.Or(entries["offset"], "0"), 10, 64)
	if err != nil || offset < 0 {
		return nil, fault.New(ErrFormat, "its offset is %q", entries["offset"])
	}
	if length, err := strconv.ParseInt(cmp.Or(entries["length"], "0"), 10, 64); err != nil || length != 0 && length != size {
		return nil, fault.New(ErrFormat, "%v takes %d bytes, and its length is %q", declared, size, entries["length"])
	}
	path, err := e.resolve(location)
	if err != nil {
		return nil, err
	}
	place := externalPlace{path, offset, declared.Type(), declared.Len()}
	if a, ok := e.tensors[place]; ok {
		return a.Reshape(declared.Shape()...), nil
	}
	file, fileSize, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if size > 0 && size > fileSize-offset {
		return nil, fault.New(ErrFormat, "%q is cut short: it has %d bytes, and %d are to be read from byte %d on", location, fileSize, size, offset)
	}
	if e.taken[path] += size; e.taken[path] > fileSize {
		return nil, fault.New(ErrFormat, "the tensors in %q overlap", location)
	}
	a, err := array.New(declared.Type(), declared.Shape()...)
	if err != nil {
		return nil, err
	}
	if _, err := file.ReadAt(a.Bytes(), offset); err != nil {
		return nil, err
	}
	e.tensors[place] = normalize(a)
	return a, nil
}

// resolve returns the real path of a location, which must lie in the model's
// folder. Where the model is a link, as in Hugging Face's cache, the folder of
// its target counts too.
func (e *externalFiles) resolve(location string) (string, error) {
	outside := fault.New(ErrFormat, "its data, %q, is outside the model's folder", location)
	if !filepath.IsLocal(location) {
		return "", outside
	}
	folder, _ := filepath.Split(e.model)
	path, err := realPath(folder + location)
	if err != nil {
		return "", err
	}
	if folder, err = realPath(folder + "."); err != nil {
		return "", err
	}
	target, err := realPath(e.model)
	if err != nil {
		return "", err
	}
	for _, allowed := range []string{folder, filepath.Dir(target)} {
		if within, err := filepath.Rel(allowed, path); err == nil && filepath.IsLocal(within) {
			return path, nil
		}
	}
	return "", outside
}

// realPath returns the absolute form of path, with no links in it.
func realPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + string(filepath.Separator) + path // Join would take "link/.." for "."
	}
	return filepath.EvalSymlinks(path)
}

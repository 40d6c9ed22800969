package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A condaPackage is what a conda environment records of a package in it.
type condaPackage struct {
	Name, Version, License string
	Files                  []string
	Link                   struct{ Source string } // where the installer unpacked it
}

// packagesIn returns none if prefix is no conda environment.
func packagesIn(prefix string) ([]condaPackage, error) {
	meta := os.DirFS(filepath.Join(prefix, "conda-meta"))
	records, err := fs.Glob(meta, "*.json")
	packages := make([]condaPackage, len(records))
	for i, record := range records {
		text, err := fs.ReadFile(meta, record)
		if err == nil {
			err = json.Unmarshal(text, &packages[i])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Join(prefix, "conda-meta", record), err)
		}
	}
	return packages, err
}

// unpackedLicences is in the installer's cache, which may be cleaned.
func (p condaPackage) unpackedLicences() string {
	return filepath.Join(p.Link.Source, "info", "licenses")
}

func (p condaPackage) keptLicences(prefix string) string {
	return filepath.Join(prefix, "licences", p.Name)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// keepLicences copies each package's licences into the install.
func keepLicences(prefix string) error {
	packages, err := packagesIn(prefix)
	for _, p := range packages {
		if exists(p.unpackedLicences()) {
			err = errors.Join(err, os.RemoveAll(p.keptLicences(prefix)), os.CopyFS(p.keptLicences(prefix), os.DirFS(p.unpackedLicences())))
		}
	}
	return err
}

// copyLicences reports whether it found any.
func (p condaPackage) copyLicences(to, prefix string) (bool, error) {
	for _, folder := range []string{p.keptLicences(prefix), p.unpackedLicences()} {
		if exists(folder) {
			return true, os.CopyFS(to, os.DirFS(folder))
		}
	}
	found := false
	for _, file := range p.Files {
		if strings.HasPrefix(file, "share/licenses/") {
			if err := copyFile(filepath.Join(to, filepath.Base(file)), filepath.Join(prefix, file)); err != nil {
				return false, err
			}
			found = true
		}
	}
	return found, nil
}

// ownerOf returns the conda package that has the library at path, and the prefix that it is in.
func ownerOf(path string) (owner *condaPackage, prefix string, err error) {
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, "", err
	}
	prefix = filepath.Dir(filepath.Dir(path))
	packages, err := packagesIn(prefix)
	file := filepath.Base(filepath.Dir(path)) + "/" + filepath.Base(path)
	if i := slices.IndexFunc(packages, func(p condaPackage) bool { return slices.Contains(p.Files, file) }); i >= 0 {
		owner = &packages[i]
	}
	return owner, prefix, err
}

// writeLicences gives each library's package a folder of its licences, and lists them in NOTICE.
// It warns of any whose text it cannot find.
func writeLicences(folder string, libraries map[string]string, log io.Writer) error {
	notice := "The libraries in ../lib, with their packages and licences:\n\n"
	for _, name := range slices.Sorted(maps.Keys(libraries)) {
		p, prefix, err := ownerOf(libraries[name])
		if err != nil {
			return err
		}
		found, origin := false, "of no known package"
		if p != nil {
			origin = fmt.Sprintf("%s %s, %s", p.Name, p.Version, p.License)
			if found = exists(filepath.Join(folder, p.Name)); !found {
				if found, err = p.copyLicences(filepath.Join(folder, p.Name), prefix); err != nil {
					return err
				}
			}
		}
		if notice += fmt.Sprintf("%-24s %s\n", name, origin); !found {
			fmt.Fprintf(log, "No licence text was found for %s (%s): add it to the folder \"licences\".\n", libraries[name], origin)
		}
	}
	if err := os.MkdirAll(folder, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(folder, "NOTICE"), []byte(notice), 0o644)
}

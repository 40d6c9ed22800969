package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxLinks is how many symbolic links a path may lead through, as on Linux.
const maxLinks = 40

// A target is the file that a path stands for when it is written to.
type target struct {
	path string      // absolute, and free of links
	old  fs.FileInfo // nil if there is no file yet
}

// locate follows the links of path, also to a file that does not exist yet.
func locate(path string) (target, error) {
	if !filepath.IsAbs(path) {
		here, err := os.Getwd()
		if err != nil {
			return target{}, err
		}
		path = here + "/" + path // Join would resolve ".." without looking at links
	}
	for range maxLinks {
		dir, name := filepath.Split(path)
		dir, err := filepath.EvalSymlinks(dir)
		if err != nil {
			return target{}, err
		}
		// The links in these folders lead to files that are open, and that others may be writing to.
		if dir == "/dev/fd" || strings.HasPrefix(dir, "/proc/") {
			return target{}, errors.New("it stands for an open stream; name a file")
		}
		path = filepath.Join(dir, name)
		info, err := os.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return target{path: path}, nil
		case err != nil || info.Mode()&fs.ModeSymlink == 0:
			return target{path, info}, err
		}
		if path, err = os.Readlink(path); err != nil {
			return target{}, err
		}
		if !filepath.IsAbs(path) {
			path = dir + "/" + path
		}
	}
	return target{}, unix.ELOOP
}

// replaceable says why the file that is there must be left alone. A rename asks
// only the folder for permission, and root is never asked.
func (t target) replaceable() error {
	switch {
	case t.old == nil:
		return nil
	case t.old.IsDir():
		return errors.New("it is a folder; name a file in it")
	case !t.old.Mode().IsRegular():
		return errors.New("not a regular file")
	case t.old.Mode().Perm()&0o222 == 0:
		return fmt.Errorf("it is write-protected: %w", fs.ErrPermission)
	}
	return unix.Access(t.path, unix.W_OK)
}

// passOn gives f the owner, group, access list and mode of the file that it will replace.
func (t target) passOn(f *os.File) error {
	if t.old == nil {
		return nil
	}
	old, mode := t.old.Sys().(*syscall.Stat_t), t.old.Mode().Perm()
	if err := f.Chown(int(old.Uid), int(old.Gid)); err != nil {
		if now, statErr := f.Stat(); statErr != nil || now.Sys().(*syscall.Stat_t).Uid != old.Uid {
			return fmt.Errorf("it belongs to another user, who would lose it: %w", fs.ErrPermission)
		}
		mode &= 0o707 | mode&0o7<<3 // the file is in another group now, which must gain nothing
	}
	const accessList = "system.posix_acl_access"
	list := make([]byte, 1<<16)
	if n, err := unix.Getxattr(t.path, accessList, list); err == nil {
		if err := unix.Fsetxattr(int(f.Fd()), accessList, list[:n], 0); err != nil {
			return err
		}
	}
	return f.Chmod(mode)
}

// Same reports whether two paths stand for one file, which need not exist yet.
func Same(a, b string) bool {
	x, errX := locate(a)
	y, errY := locate(b)
	return errX == nil && errY == nil && (x.path == y.path || x.old != nil && y.old != nil && os.SameFile(x.old, y.old))
}

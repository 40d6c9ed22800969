package room

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// canMap tries for writable address space, which tests the limits of ulimit -v and -d and the kernel's policy of overcommit.
func canMap(size int) bool {
	mem, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	return err == nil && syscall.Munmap(mem) == nil
}

// allowance is how many more bytes may be resident, and whose limit that is.
type allowance struct {
	bytes int
	of    string
}

// hierarchy names the files of one version of cgroups.
type hierarchy struct {
	mount, limit, usage string
	cache               []string // the entries of memory.stat that the kernel can reclaim
}

var (
	cgroupV1 = hierarchy{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", []string{"total_active_file", "total_inactive_file"}}
	cgroupV2 = hierarchy{"sys/fs/cgroup", "memory.max", "memory.current", []string{"active_file", "inactive_file"}}
)

// residentLeft returns the tightest of the machine's and the cgroups' limits. What cannot be read is no limit.
func residentLeft(root fs.FS) allowance {
	left := allowance{mostEver, "the machine"}
	if kib, found := sumEntries(root, "proc/meminfo", "MemAvailable:", "SwapFree:"); found {
		left.bytes = kib << 10
	}
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		h := cgroupV2
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			h = cgroupV1
		} else if controllers != "" {
			continue
		}
		if bytes := h.left(root, group); bytes < left.bytes {
			left = allowance{bytes, "the process's cgroup"}
		}
	}
	return left
}

// left returns the least that a group or one above it has left. A container may see only the top one.
func (h hierarchy) left(root fs.FS, group string) int {
	left := mostEver
	for group = path.Join("/", group); ; group = path.Dir(group) {
		dir := path.Join(h.mount, group)
		if limit, found := readNumber(root, path.Join(dir, h.limit)); found && limit < mostEver {
			usage, _ := readNumber(root, path.Join(dir, h.usage))
			cache, _ := sumEntries(root, path.Join(dir, "memory.stat"), h.cache...)
			left = min(left, max(0, limit-max(0, usage-cache)))
		}
		if group == "/" {
			return left
		}
	}
}

func readNumber(root fs.FS, name string) (n int, found bool) {
	text, _ := fs.ReadFile(root, name)
	n, err := strconv.Atoi(strings.TrimSpace(string(text)))
	return n, err == nil
}

// sumEntries adds up the numbers of the lines "key number", and reports whether the first key is there.
func sumEntries(root fs.FS, name string, keys ...string) (sum int, found bool) {
	text, _ := fs.ReadFile(root, name)
	for line := range strings.Lines(string(text)) {
		key, rest, _ := strings.Cut(line, " ")
		if !slices.Contains(keys, key) {
			continue
		}
		number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		if n, err := strconv.Atoi(number); err == nil {
			sum, found = sum+n, found || key == keys[0]
		}
	}
	return sum, found
}

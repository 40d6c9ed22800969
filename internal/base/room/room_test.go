package room

import (
	"math"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ggml/ggml/internal/base/fault"
	"github.com/ggml/ggml/internal/test/testenv"
)

func TestTheTightestLimitCounts(t *testing.T) {
	const meminfo = "MemTotal:       9000 kB\nMemAvailable:   4000 kB\nSwapFree:  96 kB\n"
	for name, c := range map[string]struct {
		files map[string]string
		want  allowance
	}{
		"nothing to read": {nil, allowance{mostEver, "the machine"}},
		"no limit": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "0::/a\n", "sys/fs/cgroup/a/memory.max": "max\n",
		}, allowance{4096 << 10, "the machine"}},
		"a parent's, less what is not cache": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": "5000\n",
			"sys/fs/cgroup/a/memory.max": "1000\n", "sys/fs/cgroup/a/memory.current": "900\n",
			"sys/fs/cgroup/a/memory.stat": "anon 600\nactive_file 100\ninactive_file 200\n",
		}, allowance{400, "the process's cgroup"}},
		"version 1 in a container": {map[string]string{
			"proc/self/cgroup":                           "5:cpu:/x\n4:hugetlb,memory:/docker/abc\n0::/\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "1000\n", "sys/fs/cgroup/memory/memory.usage_in_bytes": "300\n",
			"sys/fs/cgroup/memory/memory.stat": "inactive_file 7\ntotal_inactive_file 50\n",
		}, allowance{750, "the process's cgroup"}},
	} {
		root := fstest.MapFS{}
		for file, text := range c.files {
			root[file] = &fstest.MapFile{Data: []byte(text)}
		}
		assert.Equal(t, c.want, residentLeft(root), name)
	}
}

func TestSizesThatCannotBe(t *testing.T) {
	require.ErrorIs(t, Check(1<<32, 1<<32), fault.ErrNoMemory)
	require.ErrorIs(t, Check(1<<45), fault.ErrNoMemory)
	require.ErrorIs(t, Check(-2, -2), fault.ErrShape)
	require.NoError(t, Check(math.MaxInt, 2, 0))
	_, err := Make[float64](1 << 61)
	require.ErrorIs(t, err, fault.ErrNoMemory)
	made, err := Make[int](2, 3)
	require.NoError(t, err)
	assert.Len(t, made, 6)
}

func TestUnderACapOnAddressSpace(t *testing.T) {
	if !testenv.Capped(t, 512<<20) {
		return
	}
	for range 30 { // garbage does not count
		_, err := Make[byte](64 << 20)
		require.NoError(t, err)
	}
	_, err := Make[byte](600 << 20)
	require.ErrorIs(t, err, fault.ErrNoMemory)
}

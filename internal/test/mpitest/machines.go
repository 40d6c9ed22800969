package mpitest

import (
	_ "embed"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed machines.sh
var machinesScript []byte

// overTCP keeps a job to the one link between its machines.
var overTCP = []string{
	"OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp", "OMPI_MCA_btl_tcp_if_include=link0",
	"HYDRA_IFACE=link0", "UCX_TLS=self,tcp", "UCX_NET_DEVICES=link0", "FI_PROVIDER=tcp", "FI_TCP_IFACE=link0",
}

// OnTwoMachines returns a job with a rank on each of two machines, which are network namespaces
// joined by a virtual cable. The job's last line of output is the bytes that the first has sent along it.
func (i Install) OnTwoMachines(t *testing.T, command ...string) *exec.Cmd {
	isolated := []string{"--user", "--map-root-user", "--net", "--uts", "--mount"}
	probe := exec.CommandContext(t.Context(), "unshare", append(isolated, "ip", "link", "add", "type", "veth")...)
	if output, err := probe.CombinedOutput(); err != nil {
		t.Skipf("needs network namespaces, with unshare and ip: %v %s", err, output)
	}
	script := filepath.Join(t.TempDir(), "machines")
	require.NoError(t, os.WriteFile(script, machinesScript, 0o700))

	launch := []string{"-launcher", "rsh", "-launcher-exec", script, "-hosts", "first,second"}
	if i.OpenMPI {
		launch = []string{"--mca", "plm_rsh_agent", script, "--host", "first,second", "--map-by", "node"}
	}
	return i.command(t, overTCP, "unshare", slices.Concat(isolated, []string{script, "start", i.Launcher}, launch, []string{"-n", "2"}, command)...)
}

package hardware

import (
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

type tree map[string]string

// server has two sockets of two cores of two threads, numbered as Intel's are:
// sockets alternate, and second threads come last.
func server() tree {
	files := tree{
		"proc/meminfo":                   "MemTotal:       65536000 kB\nMemFree: 1 kB\n",
		"proc/stat":                      "cpu 1 2 3\nbtime 1700000000\n",
		"proc/self/status":               "Cpus_allowed:\tffff\nCpus_allowed_list:\t0-15\n",
		"proc/sys/kernel/random/boot_id": "b007\n",
		"sys/devices/system/cpu/online":  "0-7\n",
	}
	for cpu := range 8 {
		folder := fmt.Sprintf("sys/devices/system/cpu/cpu%d/topology/", cpu)
		files[folder+"core_siblings_list"] = []string{"0,2,4,6\n", "1,3,5,7\n"}[cpu%2]
		files[folder+"thread_siblings_list"] = fmt.Sprintf("%d,%d\n", cpu%4, cpu%4+4)
	}
	return files
}

// source reads the tree as it is at each call. What nvidia-smi prints is under its command line, and a device file that reads
// "fenced" cannot be opened.
func (made tree) source() files {
	return files{
		root: made,
		canOpen: func(file string) bool {
			text, exists := made[file[1:]]
			return exists && text != "fenced"
		},
		smi: func(args ...string) string { return made["nvidia-smi "+strings.Join(args, " ")] },
	}
}

func (made tree) Open(name string) (fs.File, error) {
	root := fstest.MapFS{}
	for name, text := range made {
		root[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return root.Open(name)
}

func (made tree) detect(t *testing.T) *api.Machine {
	t.Helper()
	m, err := made.source().machine()
	if err != nil {
		t.Fatal(err)
	}
	m.Gpus = made.source().surveyor(m).Survey().GPUs()
	return m
}

func TestCPUs(t *testing.T) {
	for allowed, want := range map[string]string{
		"0-15":    "2x2x2 [0 4 2 6 1 5 3 7]",
		"0-3":     "2x2x1 [0 2 1 3]",
		"1,5":     "1x1x2 [1 5]",
		"0-2,4-6": "1x3x2 [0 4 2 6 1 5]", // unequal sockets
		"0,2,4":   "1x3x1 [0 4 2]",       // unequal cores
	} {
		files := server()
		files["proc/self/status"] = "Cpus_allowed_list:\t" + allowed
		m := files.detect(t)
		got := fmt.Sprintf("%dx%dx%d %v", m.Layout.Sockets, m.Layout.CoresPerSocket, m.Layout.ThreadsPerCore, m.CpuIds)
		if got != want {
			t.Errorf("with CPUs %s: got %s, want %s", allowed, got, want)
		}
	}
}

func TestASandboxWithNoSysHasOneSocket(t *testing.T) {
	m := tree{"proc/meminfo": "MemTotal: 2048 kB", "proc/self/status": "Cpus_allowed_list: 0-3"}.detect(t)
	if m.Layout.Sockets != 1 || m.Layout.CoresPerSocket != 4 {
		t.Error(m.Layout)
	}
	if _, err := (tree{}).source().machine(); err == nil {
		t.Error("an empty root gave a machine")
	}
}

func TestMemoryIsWithinTheCgroupLimit(t *testing.T) {
	files := server()
	if m := files.detect(t); m.MemoryMib != 64000 || m.BootId != "b007" || m.BootTime != 1700000000 {
		t.Error(m)
	}
	files["proc/self/cgroup"] = "0::/a/b\n"
	files["sys/fs/cgroup/a/b/memory.max"], files["sys/fs/cgroup/a/memory.max"] = "max\n", "1073741824\n"
	if got := files.detect(t).MemoryMib; got != 1024 {
		t.Errorf("under cgroup v2: %d", got)
	}
	files["proc/self/cgroup"] = "5:cpu:/a\n4:memory:/c\n"
	files["sys/fs/cgroup/memory/c/memory.limit_in_bytes"] = "536870912\n"
	files["sys/fs/cgroup/memory/memory.limit_in_bytes"] = "9223372036854771712\n"
	if got := files.detect(t).MemoryMib; got != 512 {
		t.Errorf("under cgroup v1: %d", got)
	}
}

func TestGPUs(t *testing.T) {
	files := server()
	nvidia := func(bus, uuid string, minor int, excluded string) {
		files["proc/driver/nvidia/gpus/"+bus+"/information"] = fmt.Sprintf(
			"Model: \t\t NVIDIA A100-SXM4-80GB\nIRQ:   \t\t 99\nGPU UUID: \t %s\nDevice Minor: \t %d\nGPU Excluded:\t %s\n",
			uuid, minor, excluded)
		files[fmt.Sprintf("dev/nvidia%d", minor)] = ""
	}
	nvidia("0000:07:00.0", "GPU-aaaa", 2, "No")
	nvidia("0000:4e:00.0", "GPU-????", 0, "No")
	nvidia("0000:87:00.0", "GPU-cccc", 1, "Yes")
	nvidia("0000:b7:00.0", "GPU-dddd", 3, "No")
	delete(files, "dev/nvidia3") // another container's
	files["sys/bus/pci/devices/0000:07:00.0/local_cpulist"] = "1,3,5,7\n"

	const kfd = "sys/class/kfd/kfd/topology/nodes/"
	files[kfd+"0/properties"] = "cpu_cores_count 8\nsimd_count 0\ndrm_render_minor 0\n"
	files[kfd+"1/properties"] = "simd_count 416\ngfx_target_version 90010\ndrm_render_minor 129\nunique_id 18364758544493064720\n"
	files[kfd+"2/properties"] = "simd_count 416\ndrm_render_minor 128\nunique_id 0\n"
	files["dev/dri/renderD128"], files["dev/dri/renderD129"] = "", ""
	files["sys/class/drm/renderD128/device/product_name"] = "Instinct MI210 (OAM)\n"
	files["sys/class/drm/renderD128/device/local_cpulist"] = "0,2,4,6\n"

	var got []string
	for _, g := range files.detect(t).Gpus {
		got = append(got, fmt.Sprintf("%v %s %s [%s] %s", g.Vendor, g.Type, g.Device.File, bitset.Set(g.Device.Cpus), g.Uuid))
	}
	if want := []string{
		"NVIDIA nvidia_a100-sxm4-80gb /dev/nvidia2 [4-7] GPU-aaaa",
		"NVIDIA nvidia_a100-sxm4-80gb /dev/nvidia0 [] ",
		"AMD gfx90a /dev/dri/renderD129 [] GPU-fedcba9876543210",
		"AMD instinct_mi210_oam /dev/dri/renderD128 [0-3] ",
	}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestThisMachine(t *testing.T) {
	m, err := Local()
	if err != nil || len(m.CpuIds) != runtime.NumCPU() || m.BootId == "" || m.Architecture == "" {
		t.Errorf("got %v, %v", m, err)
	}
}

func BenchmarkLocal(b *testing.B) {
	for b.Loop() {
		if _, err := Local(); err != nil {
			b.Fatal(err)
		}
	}
}

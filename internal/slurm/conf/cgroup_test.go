package conf

import (
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

func TestCgroupConf(t *testing.T) {
	for lines, want := range map[string]*api.CgroupPolicy{
		"ConstrainCores=yes\nConstrainRAMSpace=YES":    nil,
		"ConstrainCores=no\nConstrainDevices=No":       {UnconstrainedCores: true, UnconstrainedDevices: true},
		"ConstrainRAMSpace=no\nConstrainSwapSpace=no":  {UnconstrainedMemory: true, UnconstrainedSwap: true},
		"ConstrainRAMSpace=no\nConstrainSwapSpace=yes": nil,
		"AllowedRAMSpace=101.5\nAllowedSwapSpace=10":   {MemoryPercent: 101.5, SwapPercent: 10},
		"MaxProcesses=500":                             {MaxProcesses: 500},
	} {
		c, warnings, fault := loadWith(t, "", "cgroup.conf", lines)
		if warnings+fault != "" || !proto.Equal(c.Cgroup, want) {
			t.Errorf("%q: got %v %s%s", lines, c.GetCgroup(), warnings, fault)
		}
	}
	for _, line := range []string{"ConstrainCores=maybe", "AllowedRAMSpace=0", "AllowedSwapSpace=NaN", "MaxProcesses=1"} {
		name, _, _ := strings.Cut(line, "=")
		if _, _, fault := loadWith(t, "", "cgroup.conf", line); !strings.Contains(fault, "cgroup.conf:1: "+name) {
			t.Errorf("%s: got %q", line, fault)
		}
	}
}

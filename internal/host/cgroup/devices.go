package cgroup

import (
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// deviceFilter loads a cgroup v2 program that refuses the hidden devices and allows all others.
func deviceFilter(hidden []device) (*ebpf.Program, error) {
	// The argument is three 32-bit words: access and type, major, minor.
	code := asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, 0, asm.Word),
		asm.And.Imm(asm.R2, 0xffff),
		asm.LoadMem(asm.R3, asm.R1, 4, asm.Word),
		asm.LoadMem(asm.R4, asm.R1, 8, asm.Word),
		asm.Mov.Imm(asm.R0, 0),
		asm.JNE.Imm(asm.R2, unix.BPF_DEVCG_DEV_CHAR, "allow"),
		asm.LSh.Imm(asm.R3, 32),
		asm.Or.Reg(asm.R3, asm.R4),
	}
	for _, d := range hidden {
		code = append(code,
			asm.LoadImm(asm.R5, int64(d.major)<<32|int64(d.minor), asm.DWord),
			asm.JEq.Reg(asm.R3, asm.R5, "done"))
	}
	code = append(code, asm.Mov.Imm(asm.R0, 1).WithSymbol("allow"), asm.Return().WithSymbol("done"))
	return ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.CGroupDevice, Instructions: code, License: "Apache-2.0"})
}

func canFilterDevices() bool {
	filter, err := deviceFilter(nil)
	return err == nil && filter.Close() == nil
}

// hideDevices attaches a filter to a cgroup, for as long as the cgroup lasts.
func hideDevices(cgroup int, paths []string) error {
	hidden, err := deviceNumbers(paths)
	if err != nil {
		return err
	}
	filter, err := deviceFilter(hidden)
	if err != nil {
		return fmt.Errorf("fencing devices: %w", err)
	}
	defer filter.Close()
	return link.RawAttachProgram(link.RawAttachProgramOptions{
		Target: cgroup, Program: filter, Attach: ebpf.AttachCGroupDevice, Flags: unix.BPF_F_ALLOW_MULTI,
	})
}

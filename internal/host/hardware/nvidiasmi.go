package hardware

import (
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// smiTimeout is how long nvidia-smi may take. With a sick card it can hang for good.
const smiTimeout = 10 * time.Second

// smiRuns is set while an nvidia-smi has not ended. One that is stuck in the driver cannot be killed, and they must not pile up.
var smiRuns atomic.Bool

// runSMI returns what nvidia-smi prints. Its exit status says little, as it fails if any one card does.
func runSMI(args ...string) string {
	program, err := exec.LookPath("nvidia-smi")
	if err != nil {
		program = "/usr/lib/wsl/lib/nvidia-smi"
	}
	if smiRuns.Swap(true) {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), smiTimeout)
	defer cancel()
	printed := make(chan string, 1)
	go func() {
		// The keeper's own umask is 0, and the first run makes the folder /dev/nvidia-caps.
		cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", `umask 022; exec "$0" "$@"`, program}, args...)...)
		cmd.WaitDelay = time.Second
		out, _ := cmd.CombinedOutput()
		smiRuns.Store(false)
		printed <- string(out)
	}()
	select {
	case out := <-printed:
		return out
	case <-ctx.Done():
		return ""
	}
}

// smiGPU is a card in the output of `nvidia-smi -q -x`. Figures are text such as "81920 MiB" or "N/A". Where there are several
// fields for one thing, the driver's releases have renamed it.
type smiGPU struct {
	Bus          string        `xml:"id,attr"`
	Name         string        `xml:"product_name"`
	UUID         string        `xml:"uuid"`
	Memory       smiMemory     `xml:"fb_memory_usage"`
	Load         string        `xml:"utilization>gpu_util"`
	AveragePower string        `xml:"gpu_power_readings>average_power_draw"`
	InstantPower string        `xml:"gpu_power_readings>instant_power_draw"`
	Power        string        `xml:"gpu_power_readings>power_draw"`
	OldPower     string        `xml:"power_readings>power_draw"`
	MIGMode      string        `xml:"mig_mode>current_mig"`
	Instances    []smiInstance `xml:"mig_devices>mig_device"`
	Processes    []smiProcess  `xml:"processes>process_info"`
	Recovery     string        `xml:"gpu_recovery_action"`
	NeedsReset   string        `xml:"gpu_reset_status>reset_required"`
	RemapFailed  string        `xml:"remapped_rows>remapped_row_failure"`
	BadReads     string        `xml:"ecc_errors>volatile>dram_uncorrectable"`
	OldBadReads  string        `xml:"ecc_errors>volatile>double_bit>total"`
}

type smiMemory struct {
	Total string `xml:"total"`
	Used  string `xml:"used"`
}

type smiInstance struct {
	Index  string    `xml:"index"`
	GI     string    `xml:"gpu_instance_id"`
	CI     string    `xml:"compute_instance_id"`
	Memory smiMemory `xml:"fb_memory_usage"`
	// These are only in the output of `nvidia-smi -L`.
	profile, uuid string
}

type smiProcess struct {
	GI  string `xml:"gpu_instance_id"`
	CI  string `xml:"compute_instance_id"`
	Pid string `xml:"pid"`
	// Type has a C if it computes, a G if it draws, and an M if it is a client of MPS.
	Type   string `xml:"type"`
	Name   string `xml:"process_name"`
	Memory string `xml:"used_memory"`
}

// askSMI returns the cards that nvidia-smi describes, and the PCI addresses, or else the numbers, of those that it
// cannot reach.
func (s *Surveyor) askSMI() (gpus []*smiGPU, lost []string) {
	text := s.smi("-q", "-x")
	for line := range strings.Lines(text) {
		// It goes on as "0000:07:00.0: Unknown Error", "1: 0000:07:00.0: Unknown Error" or "1: Unknown Error".
		_, rest, _ := strings.Cut(line, "Unable to determine the device handle for GPU")
		words := strings.Fields(strings.ReplaceAll(rest, ": ", " "))
		if at := slices.IndexFunc(words, func(word string) bool { return strings.Count(word, ":") == 2 }); at >= 0 {
			lost = append(lost, pciAddress(words[at]))
		} else if len(words) > 0 {
			lost = append(lost, words[0])
		}
	}
	var report struct {
		GPUs []*smiGPU `xml:"gpu"`
	}
	if xml.Unmarshal([]byte(strings.Map(legalInXML, text)), &report) != nil {
		if strings.Contains(text, "<process_name>") {
			return nil, nil // a process's name is its user's to choose, and must not pass for a card's failure
		}
		return nil, lost
	}
	if slices.ContainsFunc(report.GPUs, func(g *smiGPU) bool { return len(g.Instances) > 0 }) &&
		!nameInstances(report.GPUs, s.smi("-L")) {
		return nil, nil
	}
	return report.GPUs, lost
}

func legalInXML(r rune) rune {
	if r < ' ' && r != '\n' && r != '\t' || r == 0xfffe || r == 0xffff {
		return '?'
	}
	return r
}

// nameInstances reads lines such as "GPU 0: NVIDIA A100 (UUID: GPU-5d5b)" and, under that,
// "MIG 1g.5gb Device 0: (UUID: MIG-c6d4)". It reports whether there were any of the second kind.
func nameInstances(gpus []*smiGPU, listing string) (named bool) {
	var instances []smiInstance
	for line := range strings.Lines(listing) {
		before, uuid, _ := strings.Cut(strings.TrimSuffix(strings.TrimSpace(line), ")"), "(UUID: ")
		if words := strings.Fields(before); len(words) == 4 && words[0] == "MIG" {
			if i := slices.IndexFunc(instances, func(in smiInstance) bool { return in.Index+":" == words[3] }); i >= 0 {
				instances[i].profile, instances[i].uuid, named = words[1], uuid, true
			}
		} else if i := slices.IndexFunc(gpus, func(g *smiGPU) bool { return g.UUID == uuid }); i >= 0 {
			instances = gpus[i].Instances
		}
	}
	return named
}

func (s *Surveyor) allDescribed() []*smiGPU {
	return slices.SortedFunc(maps.Values(s.described), func(a, b *smiGPU) int { return cmp.Compare(a.address(), b.address()) })
}

func (g *smiGPU) address() string { return pciAddress(g.Bus) }

// pciAddress writes "00000000:4E:00.0" as the kernel does: "0000:4e:00.0".
func pciAddress(text string) string {
	domain, rest, _ := strings.Cut(strings.ToLower(text), ":")
	n, _ := strconv.ParseUint(domain, 16, 32)
	return fmt.Sprintf("%04x:%s", n, rest)
}

// figure reads the number in the first of some texts that has one.
func figure(texts ...string) float64 {
	for _, text := range texts {
		number, _, _ := strings.Cut(strings.TrimSpace(text), " ")
		if n, err := strconv.ParseFloat(number, 64); err == nil && n >= 0 && n < 1e12 {
			return n
		}
	}
	return Unknown
}

func (m smiMemory) totalMib() int64  { return int64(max(0, figure(m.Total))) }
func (m smiMemory) usedBytes() int64 { return max(Unknown, int64(figure(m.Used))<<20) }

func (g *smiGPU) measure(gpu *api.Gpu) Card {
	card := Card{
		Gpu: gpu, Load: figure(g.Load), UsedMemory: g.Memory.usedBytes(), Processes: g.processes(nil),
		Watts: figure(g.AveragePower, g.Power, g.InstantPower, g.OldPower),
	}
	if card.Load != Unknown {
		card.Load = min(1, card.Load/100)
	}
	return card
}

// processes lists those that compute on the card or, unless in is nil, on one of its instances.
// The server of MPS works for its clients, which are listed too.
func (g *smiGPU) processes(in *migID) map[int]int64 {
	found := map[int]int64{}
	for _, p := range g.Processes {
		inside := in == nil || *in == migID{int(figure(p.GI)), int(figure(p.CI))}
		if inside && strings.Contains(p.Type, "C") && !strings.HasSuffix(p.Name, "nvidia-cuda-mps-server") {
			found[int(figure(p.Pid))] += int64(max(0, figure(p.Memory))) << 20
		}
	}
	return found
}

func (g *smiGPU) instance(id migID) smiInstance {
	for _, in := range g.Instances {
		if id == (migID{int(figure(in.GI)), int(figure(in.CI))}) {
			return in
		}
	}
	return smiInstance{}
}

// fault says why the card is unfit for work, if it is.
func (g *smiGPU) fault() string {
	switch {
	case strings.Contains(g.Recovery, "Reboot"):
		return "needs a reboot"
	case strings.Contains(g.Recovery, "Reset"), g.NeedsReset == "Yes":
		return "needs a reset"
	case g.RemapFailed == "Yes":
		return "has memory that cannot be mended"
	case figure(g.BadReads, g.OldBadReads) > 0:
		return "has uncorrectable memory errors"
	}
	return ""
}

package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/host/gpuuse"
	"github.com/sluice-hpc/sluice/internal/host/hardware"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// GPUs come and go under a keeper: NVIDIA's driver makes their files on first use, an administrator divides a card, or one
// fails. So they are found again when /dev changes, with each configuration, and each time that they are measured. No driver
// tells of load, so that is sampled, but only on a host that has GPUs.

const (
	// unheldSamples is how many intervals pass between samples while no job holds a GPU.
	unheldSamples = 6
	// devicesSettle lets a driver make all its files before they are counted.
	devicesSettle = 100 * time.Millisecond
)

// gpuWatch is what the keeper knows of its GPUs.
type gpuWatch struct {
	surveyor *hardware.Surveyor
	use      gpuuse.Tracker
	// stale asks for a survey.
	stale chan struct{}
	// former has the device files of the cards of earlier surveys. The keeper's lock guards it.
	former []string
	// faults are the latest survey's.
	faults atomic.Pointer[[]string]
	// These are for the watching goroutine alone: the faults that have drained the nodes, the cards that are used from outside
	// the queue, and the runs that have been told of an idle GPU.
	drained, outside []string
	warned           map[*run]bool
}

// newGPUWatch returns the machine with its GPUs.
func newGPUWatch(m *api.Machine) (*gpuWatch, *api.Machine) {
	w := &gpuWatch{surveyor: hardware.NewSurveyor(m), stale: make(chan struct{}, 1)}
	m = proto.CloneOf(m)
	m.Gpus = w.surveyor.Survey().GPUs()
	return w, m
}

func (w *gpuWatch) surveyAgain() {
	select {
	case w.stale <- struct{}{}:
	default:
	}
}

func (k *Keeper) watchGPUs(ctx context.Context) {
	go func() {
		if err := hardware.WatchDevices(ctx, k.gpus.surveyAgain); err != nil {
			slog.Warn("new GPUs are found only when the agent restarts, as /dev is not watched", "error", err)
		}
	}()
	for skipped := 0; ; {
		var due <-chan time.Time
		if cfg := k.config.Load(); len(cfg.cards())+len(k.gpus.drained) > 0 {
			due = time.After(seconds(cmp.Or(cfg.policy.GpuSampleInterval, node.DefaultGPUSampleInterval)))
		}
		select {
		case <-ctx.Done():
			return
		case <-k.gpus.stale:
			time.Sleep(devicesSettle)
		case <-due:
			if jobs, _ := k.gpuHolders(); len(jobs) == 0 && skipped < unheldSamples-1 {
				skipped++
				continue
			}
		}
		if skipped = 0; !k.config.Load().emulated {
			found := k.gpus.surveyor.Survey()
			// A new fault goes alone, so that it is the node's reason and not the count that follows from it.
			if news := k.drainForGPUs(found.Faults); !news {
				k.announceGPUs(found.GPUs())
			}
			k.measureGPUs(found.Cards)
		}
	}
}

// announceGPUs tells the leader if the machine's GPUs have changed. Only a Hello describes a host, so it ends the link.
func (k *Keeper) announceGPUs(gpus []*api.Gpu) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.stage != serving || slices.EqualFunc(gpus, k.host.Machine.Gpus, func(a, b *api.Gpu) bool { return proto.Equal(a, b) }) {
		return
	}
	slog.Info("the GPUs have changed", "were", len(k.host.Machine.Gpus), "are", len(gpus))
	for _, card := range k.host.Machine.Gpus {
		if file := card.Device.GetFile(); !slices.Contains(k.gpus.former, file) {
			k.gpus.former = append(k.gpus.former, file)
		}
	}
	k.host = proto.CloneOf(k.host)
	k.host.Machine.Gpus = gpus
	k.config.Store(k.newConfig(k.config.Load().Config))
	k.reports.detach(nil)
}

// drainForGPUs drains the nodes once for each fault, so that an administrator can resume one to use its other GPUs.
// It reports whether there was a new one.
func (k *Keeper) drainForGPUs(faults []string) (news bool) {
	w, cfg := k.gpus, k.config.Load()
	w.faults.Store(&faults)
	if len(cfg.Nodes) == 0 {
		return false // the configuration has yet to come
	}
	for _, fault := range faults {
		recheck := func() error {
			if slices.Contains(*w.faults.Load(), fault) {
				return errors.New(fault)
			}
			return nil
		}
		for _, spec := range cfg.Nodes {
			if !slices.Contains(w.drained, fault) && (spec.DetectGpus || cfg.managesGPUs(spec.Name)) {
				k.nodeFailed(spec.Name, errors.New(fault), recheck)
				news = true
			}
		}
	}
	w.drained = faults
	return news
}

// gpuHolders lists the jobs that hold GPUs here, and has their runs by id.
func (k *Keeper) gpuHolders() (jobs []gpuuse.Holder, runs map[uint32]*run) {
	k.mu.Lock()
	defer k.mu.Unlock()
	cfg, runs := k.config.Load(), map[uint32]*run{}
	for _, r := range k.runs {
		r.mu.Lock()
		holder := gpuuse.Holder{Job: r.id.job}
		for _, share := range r.job.Allocation.GetShares() {
			if share.Host == k.Host && (r.end == nil || len(r.localSteps) > 0) {
				holder.GPUs = append(holder.GPUs, cfg.heldGPUs(share.Node, share.Gres)...)
			}
		}
		r.mu.Unlock()
		if len(holder.GPUs) > 0 {
			jobs, runs[holder.Job] = append(jobs, holder), r
		}
	}
	slices.SortFunc(jobs, func(a, b gpuuse.Holder) int { return cmp.Compare(a.Job, b.Job) })
	return jobs, runs
}

func (k *Keeper) measureGPUs(cards []hardware.Card) {
	w := k.gpus
	jobs, runs := k.gpuHolders()
	exists := func(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }
	readings, idle := w.use.Observe(gpuuse.Sample{At: time.Now(), Cards: cards, Jobs: jobs, Exists: exists})
	k.mu.Lock()
	cfg := k.config.Load()
	// The jobs of another keeper, as during an upgrade, are not outsiders; nor is anyone where the queue gives out no GPUs.
	judges := k.stage == serving && len(k.inheritance.runs) == 0 &&
		slices.ContainsFunc(cfg.Nodes, func(spec *api.NodeSpec) bool { return cfg.managesGPUs(spec.Name) })
	k.mu.Unlock()
	var outside []string
	for i, reading := range readings {
		reading.UsedOutside = reading.UsedOutside && judges && cfg.offers(cards[i].Gpu)
		if !reading.UsedOutside {
			continue
		}
		if outside = append(outside, reading.Id); !slices.Contains(w.outside, reading.Id) {
			slog.Warn("a GPU is used from outside the queue", "gpu", reading.Id)
			for _, id := range reading.Jobs {
				runs[id].tell(fmt.Sprintf("GPU %s on %s is also used by a process of no job that holds it", reading.Id, k.Host))
			}
		}
	}
	w.outside = outside
	k.warnOfIdleGPUs(idle, runs)
	k.reports.setGPUs(readings)
}

// offers reports whether a card is one of the nodes' GPUs.
func (cfg *hostConfig) offers(card *api.Gpu) bool {
	return slices.ContainsFunc(cfg.Nodes, func(spec *api.NodeSpec) bool {
		return slices.ContainsFunc(spec.Gres, func(g *api.Gres) bool {
			return g.Name == job.GPU && slices.ContainsFunc(g.Devices, func(d *api.Device) bool { return node.IsCard(d, card) })
		})
	})
}

// warnOfIdleGPUs warns each run once.
func (k *Keeper) warnOfIdleGPUs(idle []gpuuse.Idle, runs map[uint32]*run) {
	limit, warned := cmp.Or(k.config.Load().policy.GpuIdleWarning, node.DefaultGPUIdleWarning), map[*run]bool{}
	for _, r := range runs {
		warned[r] = k.gpus.warned[r]
	}
	for _, gpu := range idle {
		if r := runs[gpu.Job]; limit > 0 && gpu.For >= seconds(limit) && !warned[r] {
			warned[r] = true
			r.tell(fmt.Sprintf("job %d holds a GPU on %s (%s) that has been idle for %s",
				gpu.Job, k.Host, gpu.Card.Type, units.Clock(int64(gpu.For/time.Second))))
		}
	}
	k.gpus.warned = warned
}

// tell writes to the job's standard error or, on a host that has no script or srun of the job's, to a step's.
func (r *run) tell(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.firstHost == r.k.Host {
		r.notify(message)
		return
	}
	for ls := range r.localSteps {
		ls.inbox.push(&hostpb.StepInput{Input: &hostpb.StepInput_Notice{Notice: message}})
	}
}

// meterGPUs begins to measure a step that has its cgroup.
func (ls *localStep) meterGPUs() *gpuuse.Meter {
	if ls.kind() == hostpb.StepKind_STEP_INTERNAL {
		return nil
	}
	own := ls.launch.Share
	holder := gpuuse.Holder{Job: ls.job.Id, GPUs: ls.config.heldGPUs(own.Node, own.Gres)}
	return ls.r.k.gpus.use.Open(holder, ls.cgroup.Pids, time.Now())
}

// setGPUs sends the latest readings with a heartbeat.
func (r *reporter) setGPUs(readings []*api.GpuReading) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(readings)+len(r.gpus) > 0 {
		r.gpus, r.heartbeat = readings, true
		r.changed.Broadcast()
	}
}

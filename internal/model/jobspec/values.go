package jobspec

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
)

// The ranges of single fields. The commands' parsers give nothing outside them, but a program can send anything.
const (
	// MaxNice is also the most that a nice value may be below zero.
	MaxNice = math.MaxInt32 - 2

	maxCount     = math.MaxInt32
	maxMemoryMiB = 1 << 31
	// maxDuration is 100,000 days in seconds, which a time.Duration can still hold.
	maxDuration = 100_000 * 24 * 60 * 60
	// maxTime is the end of the year 9999.
	maxTime = 253_402_300_799
	// Linux numbers its signals from 1, and its resource limits from 0.
	maxSignal, maxResourceLimit = 64, 15
)

// checkValues refuses a field whose value means nothing, whatever the rest of the job says. A part may be missing.
func checkValues(spec *api.JobSpec) error {
	buffer := encodings.Get().(*[]byte)
	defer encodings.Put(buffer)
	*buffer, _ = api.Append((*buffer)[:0], spec) // a JobSpec has nothing that can fail
	if path, problem := malformed(*buffer, spec.ProtoReflect().Descriptor()); problem != "" {
		return fault.Hintf(fault.BadRequest, "%s %s", path, problem)
	}
	return cmp.Or(
		checkResourceValues(spec.GetResources()), checkQueueingValues(spec.GetQueueing()), checkProgramValues(spec.GetProgram()))
}

// encodings holds buffers for checkValues.
var encodings = sync.Pool{New: func() any { return new([]byte) }}

// malformed finds a field that holds an enum unknown to the schema, or a NUL, which would cut short an argument,
// a path or a variable. It goes by the schema, so a new field is covered at once. It reads the message's encoding,
// since to ask for each of a job's hundred fields by reflection takes as long as all the rest of admitting it.
func malformed(encoded []byte, of protoreflect.MessageDescriptor) (path, problem string) {
	var field protoreflect.FieldDescriptor
	for len(encoded) > 0 && problem == "" {
		number, wireType, tagSize := protowire.ConsumeTag(encoded)
		size := protowire.ConsumeFieldValue(number, wireType, encoded[max(0, tagSize):])
		if tagSize < 0 || size < 0 {
			return string(of.Name()), "has a damaged field"
		}
		value := encoded[tagSize : tagSize+size]
		if encoded = encoded[tagSize+size:]; wireType == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		if field == nil || field.Number() != number {
			field = of.Fields().ByNumber(number)
		}
		if field != nil {
			path, problem = malformedValue(field, value)
		}
	}
	return path, problem
}

func malformedValue(field protoreflect.FieldDescriptor, value []byte) (path, problem string) {
	switch field.Kind() {
	case protoreflect.StringKind:
		if bytes.IndexByte(value, 0) >= 0 {
			return string(field.Name()), "holds a NUL character"
		}
	case protoreflect.EnumKind:
		for len(value) > 0 { // a list has them one after another
			number, size := protowire.ConsumeVarint(value)
			if size < 0 || field.Enum().Values().ByNumber(protoreflect.EnumNumber(number)) == nil {
				return string(field.Name()), "is not a value of " + string(field.Enum().Name())
			}
			value = value[size:]
		}
	case protoreflect.MessageKind:
		if path, problem = malformed(value, field.Message()); problem != "" {
			return string(field.Name()) + "." + path, problem
		}
	}
	return "", ""
}

// inRange refuses a number that is out of range, and names its field.
func inRange[N int32 | uint32 | int64](path string, value N, least, most int64) error {
	if int64(value) < least || int64(value) > most {
		return fault.Hintf(fault.BadRequest, "%s must be from %d to %d, not %d", path, least, most, value)
	}
	return nil
}

func checkResourceValues(r *api.Resources) error {
	if r == nil {
		return nil
	}
	largest := max(r.MinNodes, r.MaxNodes, r.Tasks, r.CpusPerTask, r.TasksPerNode, r.TasksPerSocket, r.TasksPerCore,
		r.TasksPerGpu, r.SocketsPerNode, r.CoresPerSocket, r.ThreadsPerCore, r.MinCpusPerNode, r.CpusPerGpu, r.Switches,
		r.Distribution.GetPlaneSize(), r.GetCoreSpec(), r.ThreadSpec, r.Segment)
	err := cmp.Or(
		inRange("each count in resources", largest, 0, maxCount),
		inRange("resources.memory_mib", r.MemoryMib, 0, maxMemoryMiB),
		inRange("resources.tmp_disk_mib", r.TmpDiskMib, 0, math.MaxInt64),
		inRange("resources.switch_wait", r.SwitchWait, units.Unlimited, maxDuration),
		inRange("resources.sharing", int32(r.Sharing), 0, int64(api.Sharing_SHARING_EXCLUSIVE_TOPO)),
		checkNodeCounts(r.NodeCounts),
		checkDistribution(r.Distribution),
	)
	if err != nil {
		return err
	}
	for _, list := range []string{r.Nodes, r.ExcludedNodes} {
		if _, err := hostlist.Count(list); err != nil {
			return fault.Hintf(fault.InvalidNode, "%v", err)
		}
	}
	if slices.ContainsFunc(r.Licenses, func(license *api.Count) bool { return license.GetCount() > maxCount }) {
		return fault.Hintf(fault.InvalidLicense, "a job may ask for at most %d of a license", maxCount)
	}
	if r.GpuBind != "" {
		if _, err := step.ParseGPUBind(r.GpuBind); err != nil {
			return fault.Hintf(fault.BadRequest, "resources.gpu_bind: %v", err)
		}
	}
	return nil
}

// checkNodeCounts refuses a choice of sizes that the scheduler could not search, or that would be costly to list.
func checkNodeCounts(counts []uint32) error {
	if len(counts) == 0 {
		return nil
	}
	if len(counts) > job.MaxNodeCounts || !slices.IsSorted(counts) || counts[0] == 0 || counts[len(counts)-1] > bitset.Limit {
		return fault.Hintf(fault.BadRequest,
			"a choice of node counts has up to %d sizes, in rising order and from 1 to %d", job.MaxNodeCounts, bitset.Limit)
	}
	return nil
}

func checkDistribution(d *api.Distribution) error {
	overNodesOnly := func(m api.DistributionMethod) bool {
		return m == api.DistributionMethod_DISTRIBUTE_PLANE || m == api.DistributionMethod_DISTRIBUTE_ARBITRARY
	}
	switch {
	case d.GetNodes() == api.DistributionMethod_DISTRIBUTE_FULL_CYCLIC:
		return fault.Hintf(fault.BadRequest, "resources.distribution: a full cyclic distribution is over sockets or cores")
	case overNodesOnly(d.GetSockets()) || overNodesOnly(d.GetCores()):
		return fault.Hintf(fault.BadRequest, "resources.distribution: a plane or arbitrary distribution is over nodes")
	case (d.GetNodes() == api.DistributionMethod_DISTRIBUTE_PLANE) != (d.GetPlaneSize() > 0):
		return fault.Hintf(fault.BadRequest, "resources.distribution: a plane distribution, and no other, has a plane_size")
	}
	return nil
}

func checkQueueingValues(q *api.Queueing) error {
	if q == nil {
		return nil
	}
	err := cmp.Or(
		inRange("queueing.time_limit", q.TimeLimit, units.Unlimited, maxDuration),
		inRange("queueing.time_min", q.TimeMin, units.Unlimited, maxDuration),
		inRange("queueing.begin", q.Begin, 0, maxTime),
		inRange("queueing.deadline", q.Deadline, 0, maxTime),
		inRange("queueing.nice", q.Nice, -MaxNice, MaxNice),
	)
	if err != nil || q.Warning == nil {
		return err
	}
	return cmp.Or(
		inRange("queueing.warning.signal", q.Warning.Signal, 1, maxSignal),
		inRange("queueing.warning.seconds_before", q.Warning.SecondsBefore, 0, math.MaxUint16),
	)
}

func checkProgramValues(p *api.Program) error {
	for _, limit := range p.GetLimits() {
		if err := inRange("program.limits.resource", limit.GetResource(), 0, maxResourceLimit); err != nil {
			return err
		}
	}
	return cmp.Or(inRange("program.umask", p.GetUmask(), 0, 0o777), CheckContainer(p.GetContainer()))
}

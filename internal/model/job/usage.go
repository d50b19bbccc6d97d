package job

import "github.com/sluice-hpc/sluice/api"

// AddUsage counts what some of a step's tasks consumed into the total.
func AddUsage(total, some *api.Usage) {
	total.UserMicros += some.GetUserMicros()
	total.SystemMicros += some.GetSystemMicros()
	total.PeakMemory += some.GetPeakMemory()
	total.ReadBytes += some.GetReadBytes()
	total.WrittenBytes += some.GetWrittenBytes()
	total.MajorFaults += some.GetMajorFaults()
	total.MaxRead, total.MaxWritten = larger(total.MaxRead, some.GetMaxRead()), larger(total.MaxWritten, some.GetMaxWritten())
	total.Gpu = AddGPUUsage(total.Gpu, some.GetGpu())
	if some.GetCurve() != nil {
		total.Curve = AddCurves(total.Curve, some.Curve)
	}
	if some.GetMaxRss() > total.MaxRss || total.MaxRssNode == "" {
		total.MaxRss, total.MaxRssNode, total.MaxRssTask = some.GetMaxRss(), some.GetMaxRssNode(), some.GetMaxRssTask()
	}
}

func larger(a, b *api.TaskAmount) *api.TaskAmount {
	if a == nil || b.GetBytes() > a.Bytes {
		return b
	}
	return a
}

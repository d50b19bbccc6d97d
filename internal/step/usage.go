package step

import "github.com/sluice-hpc/sluice/api"

// AddUsage counts what some of a step's tasks consumed into the total.
func AddUsage(total, part *api.Usage) {
	total.UserMicros += part.GetUserMicros()
	total.SystemMicros += part.GetSystemMicros()
	total.PeakMemory += part.GetPeakMemory()
	total.ReadBytes += part.GetReadBytes()
	total.WrittenBytes += part.GetWrittenBytes()
	total.MajorFaults += part.GetMajorFaults()
	if part.GetMaxRss() > total.MaxRss || total.MaxRssNode == "" {
		total.MaxRss, total.MaxRssNode, total.MaxRssTask = part.GetMaxRss(), part.GetMaxRssNode(), part.GetMaxRssTask()
	}
}

package cgroup

import "time"

// reading is what a backend measures of a step at one moment. Sizes are in bytes.
type reading struct {
	user, system time.Duration
	// held is the memory that the kernel cannot take back: anonymous and shared memory, which includes files in tmpfs.
	held int64
	// mapped is the file cache that is mapped into a process, and so counts in its resident size.
	mapped int64

	// These come from cgroups. charged is held and cache together, and mostCharged is its high-water mark. They are not read
	// at one instant, so cache is no difference of the others: that would take the memory of an exiting process for cache.
	cache, charged, mostCharged int64
	// markRestarts says that the mark has now been set back to charged.
	markRestarts bool
	// oomKills counts the processes that the kernel has killed.
	oomKills int

	// These are measured without cgroups. largestRSS is the greatest resident size that any one process has reached.
	largestRSS int64
	threads    int
}

const (
	// slight is a size below which it is not worth asking how much of a step's memory is cache. Most short jobs stay below.
	slight = 8 << 20
	// noise is how far the kernel's counts move by themselves: it charges 256 KiB at a time on each CPU.
	noise = 1 << 20
	// bulky is more than the libraries that an ordinary program maps as it starts.
	bulky = 64 << 20
)

// meter works out the peak of what a step has held. The kernel keeps no such figure: a cgroup's high-water mark includes the
// file cache, and a process's includes mapped files. Samples leave those out, but miss whatever comes and goes between two.
// So the peak is the highest of the samples, and of the kernel's marks less the most cache that each could have included.
type meter struct {
	last reading
	peak int64
	// mark is the cgroup's high-water mark as the last reading left it, and mostCharged the highest that it has been.
	mark, mostCharged int64
	// traffic is the bytes of files that had been read and written when that was last asked.
	traffic int64
	// mostMapped is the highest of reading.mapped, and mapping says that the last reading raised it.
	mostMapped int64
	mapping    bool
}

// observe takes the next reading. traffic, which is slow, returns the bytes that the step has read from and written to disks.
func (m *meter) observe(r reading, traffic func() int64) {
	cacheBefore, cacheNow := m.last.cache, r.cache
	var spike int64
	if r.mostCharged > m.mark {
		spike = r.mostCharged - max(cacheBefore, cacheNow)
	}
	m.peak = max(m.peak, r.held)
	if r.mostCharged < slight {
		m.peak = max(m.peak, spike)
	} else if spike > m.peak+noise || max(cacheNow-cacheBefore, cacheBefore-cacheNow) > noise {
		// A file that was written and then deleted raised the mark, and is in neither reading.
		before := m.traffic
		m.traffic = traffic()
		m.peak = max(m.peak, min(spike, r.mostCharged-cacheBefore-max(0, m.traffic-before)))
	}
	m.last, m.mark, m.mostCharged = r, r.mostCharged, max(m.mostCharged, r.mostCharged)
	if r.markRestarts {
		m.mark = r.charged
	}
	if r.mapped > 0 {
		m.mapping = r.mapped > m.mostMapped+noise
		m.mostMapped = max(m.mostMapped, r.mapped)
	}
	m.peak = max(m.peak, m.withoutCache(r.largestRSS))
}

// withoutCache returns how much a process surely held, given the peak of its resident size.
func (m *meter) withoutCache(rss int64) int64 {
	if m.mapping && m.mostMapped > bulky {
		return 0 // there is no telling how much more it went on to map
	}
	held := max(0, rss-m.mostMapped)
	if m.mostCharged > 0 {
		held = min(held, m.mostCharged) // a file that was already cached is charged to whoever read it first
	}
	return held
}

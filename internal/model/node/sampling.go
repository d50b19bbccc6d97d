package node

// The defaults of GpuSampleInterval and GpuIdleWarning, in seconds.
const (
	DefaultGPUSampleInterval = 10
	DefaultGPUIdleWarning    = 15 * 60
)

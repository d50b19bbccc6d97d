package conf

import "github.com/sluice-hpc/sluice/api"

// cpuBinding is the value of a node's or a partition's CpuBind. OFF takes the setting away.
func cpuBinding(field *api.CpuBinding) value {
	return oneOf(field, []option[api.CpuBinding]{
		{"off", api.CpuBinding_BIND_UNSTATED},
		{"none no", api.CpuBinding_BIND_NONE},
		{"threads thread", api.CpuBinding_BIND_THREADS},
		{"cores core", api.CpuBinding_BIND_CORES},
		{"sockets socket", api.CpuBinding_BIND_SOCKETS},
		{"ldoms ldom", api.CpuBinding_BIND_DOMAINS},
	})
}

// taskKeys say how tasks are bound, and what becomes of a step that runs out of memory.
func taskKeys(p *api.LaunchPolicy) []key {
	binds := func(to api.CpuBinding) value {
		on := p.CpuBind == to
		return flag(&on).then(func() {
			if on {
				p.CpuBind = to
			}
		})
	}
	return []key{
		{"TaskPluginParam", flags([]key{
			{"None", binds(api.CpuBinding_BIND_NONE)},
			{"Threads", binds(api.CpuBinding_BIND_THREADS)},
			{"Cores", binds(api.CpuBinding_BIND_CORES)},
			{"Sockets", binds(api.CpuBinding_BIND_SOCKETS)},
			{"OOMKillStep", flag(&p.OomKillStep)},
		}, unsupported(lacking))},
		{"JobAcctGatherParams", flags([]key{
			{"OverMemoryKill", flag(&p.OverMemoryKill)},
			{"NoOverMemoryKill", needless("it is the default")},
		}, unsupported("Sluice measures the memory that a step holds in one way"))},
	}
}

package scontrolview

import (
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// SettingsJSON describes settings.
func SettingsJSON(settings []*api.Setting) slurmjson.Document {
	return slurmjson.ListOf("config", format.Each(settings, func(setting *api.Setting) slurmjson.Object {
		return slurmjson.Object{"name": setting.Key, "value": setting.Value}
	}))
}

// PingJSON describes the outcome of `scontrol ping`.
func PingJSON(host string, up bool, latency time.Duration) slurmjson.Document {
	return slurmjson.ListOf("pings", slices.Values([]slurmjson.Object{{
		"hostname":   host,
		"mode":       "primary",
		"primary":    true,
		"latency":    latency.Microseconds(),
		"responding": up,
		"pinged":     format.Either(up, "UP", "DOWN"),
		"status":     format.Either(up, "No error", string(fault.Unreachable)),
	}}))
}

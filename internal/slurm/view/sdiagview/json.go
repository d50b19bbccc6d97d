package sdiagview

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// JSON describes the statistics with those of Slurm's keys that mean something here. Slurm has a main scheduler and
// a backfill scheduler. Sluice has one pass that does both, so the same figures serve both sets of keys.
func JSON(d *api.Diagnostics, now int64) slurmjson.Document {
	passes := d.Passes
	o := slurmjson.Object{
		"req_time":                  slurmjson.Set(now),
		"req_time_start":            slurmjson.Set(d.Since),
		"job_states_ts":             slurmjson.Set(now),
		"server_thread_count":       d.Goroutines,
		"agent_queue_size":          d.UnsentOrders,
		"dbd_agent_queue_size":      d.UnwrittenHistory,
		"jobs_submitted":            d.Submitted,
		"jobs_started":              d.Started,
		"jobs_completed":            d.Completed,
		"jobs_canceled":             d.Cancelled,
		"jobs_failed":               d.Failed,
		"jobs_pending":              d.Pending,
		"jobs_running":              d.Running,
		"schedule_cycle_per_minute": passesPerMinute(d, now),
		"bf_backfilled_het_jobs":    d.BackfilledParts,
	}
	slurmjson.Fill(o, passes.GetLast(), "schedule_cycle_last bf_cycle_last")
	slurmjson.Fill(o, passes.GetMax(), "schedule_cycle_max bf_cycle_max")
	slurmjson.Fill(o, passes.GetTotal(), "schedule_cycle_sum bf_cycle_sum")
	slurmjson.Fill(o, passes.GetCount(), "schedule_cycle_total bf_cycle_counter")
	slurmjson.Fill(o, mean(passes.GetTotal(), passes), "schedule_cycle_mean bf_cycle_mean")
	slurmjson.Fill(o, mean(d.ExaminedInAll, passes), "schedule_cycle_mean_depth bf_depth_mean")
	slurmjson.Fill(o, d.Examined, "schedule_cycle_depth bf_last_depth")
	slurmjson.Fill(o, d.Offered, "schedule_queue_length bf_queue_len")
	slurmjson.Fill(o, d.Backfilled, "bf_backfilled_jobs bf_last_backfilled_jobs")
	slurmjson.Fill(o, slurmjson.Flags(), "rpcs_by_message_type rpcs_by_user pending_rpcs pending_rpcs_by_hostlist")
	return slurmjson.ValueOf("statistics", o)
}

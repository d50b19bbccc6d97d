package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const importedJobs = 1_000_000

// importHistory times `sluice import` from a real Slurm whose database has a year of jobs, each with a batch step.
func importHistory(s *stage) {
	old, c := slurm(s.dir, false), s.emulate(emulated(100))
	s.systems = append(s.systems, old)
	old.restd = nil
	old.check(old.start())
	old.output("sbatch", "--wait", "-o", "/dev/null", "--wrap", "true")
	for old.err == nil && strings.Count(old.output("sacct", "-n", "-o", "state"), "COMPLETED") < 2 {
		time.Sleep(100 * time.Millisecond)
	}
	multiplyHistory(old)

	// sacct gets a wrapper that notes its arguments, so that the same calls can be timed alone.
	sacct, notes := filepath.Join(old.bin, "sacct"), c.path("calls")
	wrapper := fmt.Sprintf("#!/bin/bash\necho \"${*@Q}\" >>%q\nexec %q \"$@\"\n", notes, sacct+".real")
	old.check(errors.Join(os.Rename(sacct, sacct+".real"), os.WriteFile(sacct, []byte(wrapper), 0o755)))
	if c.check(old.err); c.err != nil {
		return
	}
	cmd := c.command("sluice", "import", "--slurm-bin", old.bin)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, old.env...), os.Stdout, os.Stderr
	began := time.Now()
	if c.check(cmd.Start()); c.err != nil {
		return
	}
	// The kernel's figure for a child that has ended would be that of the largest sacct.
	var peak float64
	for c.err == nil && isRunning(cmd.Process.Pid) {
		peak = max(peak, (&system{}).kilobytes(cmd.Process.Pid, "status", "VmHWM"))
		time.Sleep(100 * time.Millisecond)
	}
	c.check(cmd.Wait())
	c.output("sacct", "-j", fmt.Sprint(importedJobs))
	c.say("sluice import, until history has them", "%.0f s", time.Since(began).Seconds())
	c.say("its peak memory, and the controller's", "%.0f MB, %.0f MB", peak/1e6, c.memory("VmHWM")/1e6)

	again := exec.Command("bash", "-ec", `while read -r line; do eval "$0 $line"; done <"$1"`, sacct+".real", notes)
	again.Env, began = append(os.Environ(), old.env...), time.Now()
	c.check(again.Run())
	c.say("the same calls of Slurm's sacct, alone", "%.0f s", time.Since(began).Seconds())
}

// isRunning reports whether a child has yet to end, and leaves it to be waited for.
func isRunning(pid int) bool {
	var info unix.Siginfo
	err := unix.Waitid(unix.P_PID, pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil)
	return err == nil && info.Signo == 0
}

// multiplyHistory copies Slurm's one job and its step, so that one ends every half minute.
func multiplyHistory(old *system) {
	sql := func(statement string) string {
		socket := filepath.Join(filepath.Dir(old.bin), "run/mariadb.sock")
		out, err := exec.Command("mariadb", "-NS", socket, "slurm_acct_db", "-e", statement).CombinedOutput()
		if err != nil {
			old.check(fmt.Errorf("mariadb: %w: %s", err, out))
		}
		return strings.TrimSpace(string(out))
	}
	for _, kind := range []string{"job", "step"} {
		table := sql("SHOW TABLES LIKE '%\\_" + kind + "\\_table'")
		var values []string
		for column := range strings.FieldsSeq(sql(
			"SELECT column_name FROM information_schema.columns WHERE table_name = '" + table + "' ORDER BY ordinal_position")) {
			switch column {
			case "job_db_inx", "id_job":
				column = "seq"
			case "time_submit", "time_eligible", "time_start":
				column += fmt.Sprintf(" - 30 * (%d - seq) - 7200", importedJobs)
			case "time_end":
				column += fmt.Sprintf(" - 30 * (%d - seq) - 3600", importedJobs)
			default:
				column = "`" + column + "`"
			}
			values = append(values, column)
		}
		sql(fmt.Sprintf("SET GLOBAL innodb_buffer_pool_size = 4 << 30; CREATE TEMPORARY TABLE one SELECT * FROM %[1]s; "+
			"INSERT INTO %[1]s SELECT %s FROM one, seq_2_to_%d", table, strings.Join(values, ", "), importedJobs))
	}
}

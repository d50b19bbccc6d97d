// Package resident_test checks that a command does the same in its session's resident as in a process of its own.
package resident_test

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// Go's trace of its start-up tells where a command ran: only in its own process does it get as far as HTTP. On a busy machine
// any command may give up waiting for the resident, so `handed` repeats one until it does not.
const functions = `
traced() { GODEBUG=inittrace=1 "$@" >out 2>trace && status=0 || status=$?; grep -v '^init ' trace >err || :; }
ranItself() { grep -q '^init net/http ' trace; }
handed() { while traced "$@"; ranItself; do :; done; }
itself() { handed sinfo; traced "$@"; ranItself || { echo "$* ran in the resident" >&2; exit 1; }; }
resident() { pgrep --session 0 --full '/sluice resident$'; }
await() { until eval "$1"; do sleep 0.02; done; }
`

func newCluster(t *testing.T) *harness.Cluster {
	t.Parallel()
	c := harness.New(t)
	if os.Geteuid() == 0 {
		c.AsNobody()
	}
	c.Run("sluice up")
	return c
}

// inSession runs a script in a session of its own, and checks what it prints.
func inSession(t *testing.T, script string, want ...string) {
	t.Helper()
	got := newCluster(t).Run(`exec setsid --wait bash -eo pipefail -c "$1"`, functions+script)
	if want := strings.Join(want, "\n"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestTheFrontComesBeforeTheLibraries(t *testing.T) {
	inSession(t, `handed sinfo; grep -cE '^init (reflect|unicode|google.golang.org)' trace || :; tail -1 trace | cut -d' ' -f2`,
		"0", "os")
}

func TestOnlyASeriesHasOneAndItLeaves(t *testing.T) {
	inSession(t, `
		sinfo >out; sinfo >out; resident || echo none after two
		for i in 1 2 3 4; do SLUICE_RESIDENT=no sinfo >out; sluice version >out; done; resident || echo none unwanted
		for i in 1 2 3 4; do SLURM_JOB_ID=1 sinfo >out; done; resident || echo none in a job
		handed sinfo; await '! resident >out'; echo gone`,
		"none after two", "none unwanted", "none in a job", "gone")
}

func TestItLeavesWithTheCluster(t *testing.T) {
	// The commands in between would keep it from being idle.
	inSession(t, `
		handed sinfo; pid=$(resident | tail -1)
		await 'sluice down >out; sinfo >out; [[ ! -e /proc/$pid/exe ]]'; ((SECONDS < 50)) && echo before its lifetime`,
		"before its lifetime")
}

func TestOutputAndStatusAreTheCommands(t *testing.T) {
	inSession(t, `
		sbatch -Q -H --wrap true
		for command in sinfo 'squeue -o %i,%T' 'sluice squeue -j 77' 'scontrol show job 1' 'sbatch --nonsense' 'scancel -V'; do
			SLUICE_RESIDENT=no traced $command; tail -n +1 out err - <<<$status >own
			handed $command; tail -n +1 out err - <<<$status | diff own -
			echo $status
		done`,
		"0", "0", "1", "0", "255", "0")
}

func TestAJobGetsItsOwnSubmittersWorld(t *testing.T) {
	inSession(t, `
		submit() { handed "$@"; sluice wait $(cat out) >/dev/null; cat slurm-$(cat out).out; }
		FIRST=1 handed sbatch --wrap true
		mkdir 'another folder'; cd 'another folder'
		SECOND=$'two\nlines' submit sbatch --parsable --wrap 'echo "${FIRST-unset} $SECOND ${PWD##*/}"'
		printf '#!/bin/sh\necho "[$1][$2] $THIRD"\n' >script; printf 'THIRD=3\0' >variables
		submit bash -c 'exec sbatch --parsable <script'
		submit bash -c 'exec sbatch --parsable <(cat script) "" "a b"'
		submit bash -c 'exec sbatch --parsable --export-file=5 script 5<variables'
		handed sbatch --export-file=5 script; echo $status`,
		"unset two", "lines another folder", "[][] ", "[][a b] ", "[][] 3", "1")
}

func TestOtherCircumstancesRunByThemselves(t *testing.T) {
	inSession(t, `
		for change in 'umask 027' 'ulimit -Sn 777' 'ulimit -Ss 4000' 'export TZ=Asia/Tokyo' 'trap "" HUP'; do
			itself bash -c "$change; exec sinfo"
		done
		itself nice sinfo
		itself setpriv --no-new-privs sinfo
		itself unshare --map-current-user --mount sinfo
		itself bash -c 'ulimit -Sn 999; exec salloc -Q sh -c "ulimit -Sn"'; cat out
		itself bash -c 'umask 027; ulimit -Sn 777; exec sbatch -Q -W -o job --wrap "umask; ulimit -Sn"'; cat job`,
		"999", "0027", "777")
}

func TestItKeepsNoFileOfACaller(t *testing.T) {
	inSession(t, `
		while flock lock sinfo >out; ! resident >out; do :; done
		handed flock lock sinfo
		flock --nonblock lock echo unlocked
		cd /; ls -l /proc/$(resident)/{cwd,fd/} | grep -c "$OLDPWD" || :`,
		"unlocked", "0")
}

// waiting starts a command that waits in the resident for its script, which descriptor 7 leads to.
const waiting = `
set -m # or a command in the background would ignore SIGINT, and so run by itself
mkfifo pipe
until [[ $ready ]]; do
	handed sinfo; pid=$(resident | tail -1)
	GODEBUG=inittrace=1 sbatch --parsable -H -J waited <pipe >said 2>trace & caller=$!
	exec 7>pipe
	await 'ranItself || [[ /proc/$pid/fd/0 -ef pipe ]]'
	if ranItself; then exec 7>&-; wait $caller || :; else ready=1; fi
done
`

func TestItDiesWithItsCaller(t *testing.T) {
	inSession(t, waiting+`kill -KILL $caller; await '! [[ -e /proc/$pid/fd/0 ]]'; squeue -h | wc -l`, "0")
}

func TestItsDeathIsReportedAndNothingIsRepeated(t *testing.T) {
	inSession(t, waiting+`kill -KILL $pid; wait $caller || echo $?; grep -o 'outcome is unknown' trace; squeue -h | wc -l`,
		"1", "outcome is unknown", "0")
}

func TestOthersGoOnWhileItIsBusyOrStopped(t *testing.T) {
	inSession(t, waiting+`
		sinfo -h -o %a 7>&-
		kill -STOP $pid; sinfo -h -o %a 7>&- | cat; kill -CONT $pid
		echo '#!/bin/sh' >&7; exec 7>&-; wait $caller; squeue -h -o %j`,
		"up", "up", "waited")
}

func TestABrokenPipeEndsTheCommandSilently(t *testing.T) {
	inSession(t, `
		mkfifo pipe; exec 8<>pipe 9>pipe 8<&-
		handed bash -c 'exec sinfo >&9'; echo $status; cat err`,
		"141")
}

func TestManyAtOnceSubmitOnceEach(t *testing.T) {
	inSession(t, `
		handed sinfo
		seq 200 | xargs -P8 -I{} sh -c 'echo $(sbatch --parsable -H -J {} --wrap true) {}' | sort >submitted
		squeue -h -o '%i %j' | sort | diff - submitted; wc -l <submitted`,
		"200")
}

// Only a process of the foreground's group can read a terminal.
func TestItReadsTheCallersTerminal(t *testing.T) {
	c := newCluster(t)
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	cmd := c.Command(ctx, functions+`set -m; handed sbatch -H -J typed; echo $status >status`)
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	terminal, err := pty.StartWithAttrs(cmd, nil, cmd.SysProcAttr)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	go func() {
		for err := error(nil); err == nil; {
			_, err = terminal.WriteString("#!/bin/sh\n\x04")
		}
	}()
	go func() { _, _ = io.Copy(io.Discard, terminal) }()
	if err := cmd.Wait(); err != nil || c.Run("cat status err") != "0" {
		t.Errorf("%v: %s", err, c.Run("cat status err"))
	}
}

package pilot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/program"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/slurm/outer"
)

// endMargin is how long before its outer job's end a pilot leaves, so that it can tell the queue what it has cut short.
const endMargin = 10 * time.Second

func (o *orders) endBy(end time.Time) {
	if at := end.Add(-endMargin).Unix(); !end.IsZero() {
		o.Until = units.Earliest(o.Until, at)
	}
}

// launch starts the pilot's nodes, and returns when all have left.
func launch(ctx context.Context, o orders, hosts []string) error {
	if len(hosts) > 0 {
		shares := make([]outer.Share, len(hosts))
		for i, host := range hosts {
			shares[i].Node = host
		}
		return overSSH(ctx, o, shares)
	}
	if id := os.Getenv("SLURM_JOB_ID"); id != "" {
		return inSlurm(ctx, o, id)
	}
	id, shares, end, err := outer.PBS()
	if err != nil {
		return fmt.Errorf("PBS_NODEFILE: %w", err)
	}
	o.endBy(end)
	if len(shares) == 0 {
		return serve(ctx, o)
	}
	o.ID = "pbs-" + id
	var others error
	var waiting sync.WaitGroup
	waiting.Go(func() { others = overSSH(ctx, o, shares[1:]) })
	first := o
	first.Share = shares[0]
	err = serve(ctx, first)
	waiting.Wait()
	return errors.Join(err, others)
}

// inSlurm also serves at a site of Sluice's, whose srun is this program.
func inSlurm(ctx context.Context, o orders, id string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	o.ID, o.FromSlurm = id, true
	srun := []string{self, "srun"}
	if os.Getenv(jobenv.Version) != "" {
		o.ID = "sluice-" + id // the queue would ask Slurm about a plain number
	} else if path, err := outer.Slurm(os.Environ()).Find("srun"); err == nil {
		srun = []string{path}
	} else if !outer.InStep() {
		return err
	}
	end, err := outer.Slurm(os.Environ()).End(ctx)
	if err != nil && o.Until == 0 {
		return err
	}
	o.endBy(end)
	if outer.InStep() {
		return serve(ctx, o)
	}
	encoded, err := json.Marshal(o)
	if err != nil {
		return err
	}
	options, environment := outer.WholeNodes()
	// It takes this process's place, so that signals reach it as they would in the user's own script.
	return syscall.Exec(srun[0], append(append(srun, options...), self, Node.Name, string(encoded)), environment)
}

// overSSH gives each machine its orders on standard input, since the token is in them, so that it needs no shared home.
// That stays open, and its end tells the machine to leave, however this process ends.
func overSSH(ctx context.Context, o orders, shares []outer.Share) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	contact, err := o.contact()
	if err != nil {
		return err
	}
	o.Contact = &contact
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	failures := make([]error, len(shares))
	var waiting sync.WaitGroup
	for i, share := range shares {
		waiting.Go(func() {
			own := o
			if own.Share = share; strings.HasPrefix(share.Node, "-") {
				failures[i] = fmt.Errorf("%q is not a machine's name", share.Node)
			} else if err := runOn(ctx, self, own); err != nil {
				failures[i] = fmt.Errorf("ssh %s: %w", share.Node, err)
				o.Rendezvous.SetTrouble(fmt.Sprintf("the pilot on %s failed: ssh ended with %v; `sluice pilot` printed why",
					share.Node, err))
			}
		})
	}
	waiting.Wait()
	return errors.Join(failures...)
}

func runOn(ctx context.Context, self string, o orders) error {
	host := o.Share.Node
	if _, name, found := strings.Cut(host, "@"); found {
		o.Share.Node = name
	}
	// Where the machines do not share this program's folder, it may be on their PATH.
	command := fmt.Sprintf(`p=%s; [ -x "$p" ] || p=sluice; exec "$p" %s`, program.Quote(self), Node.Name)
	cmd := exec.Command("ssh", "-T", "-o", "BatchMode=yes", "-o", "ServerAliveInterval=30", host,
		program.Quote("sh", "-c", command))
	// A Ctrl-C is for this process, which then waits while the machines hand their jobs back.
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = json.NewEncoder(input).Encode(o) // if ssh has failed, Wait says so
	defer context.AfterFunc(ctx, func() { input.Close() })()
	return cmd.Wait()
}

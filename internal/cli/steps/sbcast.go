package steps

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Sbcast is sbcast. It runs Receive on each of the job's hosts as a helper step, with the file as its input.
var Sbcast = &cli.Command{
	Name: "sbcast", Slurm: true, Summary: "Copy a file to every node of a job.", Operands: "SOURCE DEST",
	Details: "DEST appears on a node whole or not at all. It may be a folder.",
	Options: func() []getopt.Spec { return cli.Specs(broadcastOptions()) },
	Run:     broadcast,
}

// Receive is sbcast's end on a node.
var Receive = &cli.Command{Name: "sbcast-receive", Run: receive}

// transfer is what the nodes are told of a file.
type transfer struct {
	// Names are bytes, which JSON carries whatever their encoding.
	Dest, Base      []byte
	Size            int64
	Mode            fs.FileMode
	Modified        time.Time
	Force, Preserve bool

	job     string
	verbose bool
}

func broadcastOptions() []cli.Option[transfer] {
	tuning := func(spec getopt.Spec) cli.Option[transfer] {
		spec.Absent = "the file is streamed as it is, to all hosts at once"
		return cli.Option[transfer]{Spec: spec}
	}
	return []cli.Option[transfer]{
		{Spec: getopt.Spec{Long: "force", Short: 'f', Variable: "SBCAST_FORCE", Help: "Replace DEST if it exists."}, Set: listing.Flag(func(t *transfer) *bool { return &t.Force })},
		{Spec: getopt.Spec{Long: "jobid", Short: 'j', Value: "JOB[.STEP]", Help: "Copy to the nodes of this job or step."}, Set: listing.Text(func(t *transfer) *string { return &t.job })},
		{Spec: getopt.Spec{Long: "preserve", Short: 'p', Variable: "SBCAST_PRESERVE", Help: "Keep the file's time of modification."}, Set: listing.Flag(func(t *transfer) *bool { return &t.Preserve })},
		{Spec: getopt.Spec{Long: "verbose", Short: 'v', Help: "Name the nodes."}, Set: listing.Flag(func(t *transfer) *bool { return &t.verbose })},
		{Spec: getopt.Spec{Long: "send-libs", Value: "yes|no", Optional: true, Absent: "copy each library with an sbcast of its own", Refused: true}},
		{Spec: getopt.Spec{Long: "exclude", Value: "PATHS", Absent: "no libraries are sent"}},
		tuning(getopt.Spec{Long: "compress", Short: 'C', Value: "LIBRARY", Optional: true}),
		tuning(getopt.Spec{Long: "treewidth", Short: 'F', Aliases: []string{"fanout"}, Value: "NUMBER"}),
		tuning(getopt.Spec{Long: "size", Short: 's', Value: "SIZE"}),
		tuning(getopt.Spec{Long: "timeout", Short: 't', Value: "SECONDS"}),
	}
}

func broadcast(ctx context.Context, c *cli.Call) error {
	t := &transfer{job: os.Getenv("SLURM_JOB_ID"), Force: os.Getenv("SBCAST_FORCE") != "", Preserve: os.Getenv("SBCAST_PRESERVE") != ""}
	operands, err := cli.Parse(c, broadcastOptions(), t, getopt.Anywhere)
	switch {
	case err != nil:
		return err
	case len(operands) != 2:
		return fmt.Errorf("Need two file names, have %d names", len(operands))
	case t.job == "":
		return errors.New("Need a job id to run this command.  Run from within a Slurm job or use the --jobid option.")
	}
	source, err := t.open(operands[0], operands[1])
	if err != nil {
		return fmt.Errorf("Can't open `%s`: %s", operands[0], fault.Strerror(err))
	}
	defer source.Close()
	cluster := client.New()
	spec, err := t.step(ctx, cluster)
	if err != nil {
		return err
	}
	exit, err := stepio.Run(ctx, stepio.Options{
		Parts: []*hostpb.StepSpec{spec}, Dial: cluster.DialJob, Name: c.Name(), Stdin: io.LimitReader(source, t.Size),
		QuitOnInterrupt: true, Verbose: t.verbose,
	})
	if err != nil {
		return err
	}
	return cli.Exit(job.Status(exit))
}

func (t *transfer) open(source, dest string) (*os.File, error) {
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	if !filepath.IsAbs(dest) {
		dir, err := os.Getwd()
		if err != nil {
			return nil, err
		}
		dest = dir + "/" + dest
	}
	t.Dest, t.Base, t.Size, t.Mode, t.Modified = []byte(dest), []byte(info.Name()), info.Size(), info.Mode().Perm(), info.ModTime()
	return os.Open(source)
}

func (t *transfer) step(ctx context.Context, cluster *client.Client) (*hostpb.StepSpec, error) {
	ref, err := job.ParseRef(t.job)
	if err != nil {
		return nil, err
	}
	details, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	spec := &hostpb.StepSpec{Kind: hostpb.StepKind_STEP_HELPER, Argv: []string{Receive.Name, string(details)}, Program: &api.Program{WorkDir: "/"}}
	if spec.JobId, err = jobID(ctx, cluster, ref); err != nil || ref.Step == nil {
		return spec, err
	}
	nodes, err := stepio.Inspect(ctx, cluster.DialJob, &hostpb.StepRef{JobId: spec.JobId, Step: ref.Step})
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, fault.Hintf(fault.InvalidJob, "step %s is not running", t.job)
	}
	spec.Resources = &api.Resources{Nodes: nodes[0].Step.Nodes}
	return spec, nil
}

func receive(_ context.Context, c *cli.Call) error {
	t := &transfer{}
	if len(c.Args) != 1 || json.Unmarshal([]byte(c.Args[0]), t) != nil {
		return errors.New("only sbcast runs this")
	}
	err := t.store(os.Stdin)
	if err == nil {
		return nil
	}
	c.Linef("sbcast: error: REQUEST_FILE_BCAST(%s): %s", os.Getenv("SLURMD_NODENAME"), fault.Strerror(err))
	errno, _ := errors.AsType[syscall.Errno](err)
	if errno == syscall.EEXIST {
		c.Linef("sbcast: hint: --force replaces %s", t.Dest)
	}
	return cli.Exit(cmp.Or(errno, 1))
}

func (t *transfer) store(from io.Reader) error {
	dest := string(t.Dest)
	if info, err := os.Stat(dest); err == nil && info.IsDir() {
		dest += "/" + string(t.Base)
	}
	if _, err := os.Lstat(dest); err == nil && !t.Force {
		return syscall.EEXIST
	}
	dir, _ := filepath.Split(dest)
	partial := dir + ".sbcast-" + rand.Text()
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, t.Mode)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	written, err := io.Copy(file, from)
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if written != t.Size {
		return fmt.Errorf("only %d of %d bytes arrived", written, t.Size)
	}
	if t.Preserve {
		if err := os.Chtimes(partial, t.Modified, t.Modified); err != nil {
			return err
		}
	}
	return os.Rename(partial, dest)
}

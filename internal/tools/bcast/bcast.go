// Package bcast copies a file to the nodes of a job, for sbcast and srun --bcast. It needs no protocol of its own: Send
// starts ReceiveCommand on each host as an internal step, and feeds the file to that step's standard input.
package bcast

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// ReceiveCommand is the hidden command of Sluice's that calls Receive on a node.
const ReceiveCommand = "sbcast-receive"

// Options says where a file goes, and how.
type Options struct {
	// Job names a job or a step, whose nodes get the file.
	Job string
	// Force replaces a file that exists, and Preserve keeps the time of modification.
	Force, Preserve bool
	// Verbose names the nodes.
	Verbose bool
}

// OptionsFromEnvironment returns the options that sbcast's variables ask for.
func OptionsFromEnvironment() Options {
	return Options{
		Job: os.Getenv("SLURM_JOB_ID"), Force: os.Getenv("SBCAST_FORCE") != "", Preserve: os.Getenv("SBCAST_PRESERVE") != "",
	}
}

// transfer is what the nodes are told of a file.
type transfer struct {
	// Names are bytes, which JSON carries whatever their encoding.
	Dest, Base      []byte
	Size            int64
	Mode            fs.FileMode
	Modified        time.Time
	Force, Preserve bool
}

// Send copies source to dest on each node, and returns the worst exit status of the receivers.
func Send(ctx context.Context, cluster *client.Client, source, dest string, o Options) (status int, err error) {
	t := &transfer{Force: o.Force, Preserve: o.Preserve}
	file, err := t.open(source, dest)
	if err != nil {
		return 0, fmt.Errorf("Can't open `%s`: %s", source, fault.Strerror(err))
	}
	defer file.Close()
	spec, err := t.step(ctx, cluster, o.Job)
	if err != nil {
		return 0, err
	}
	exit, err := stepio.Run(ctx, stepio.Options{
		Parts: []*hostpb.StepSpec{spec}, Dial: cluster.DialJob, Name: "sbcast", Stdin: io.LimitReader(file, t.Size),
		QuitOnInterrupt: true, Verbose: o.Verbose,
	})
	if err != nil && strings.HasSuffix(err.Error(), string(fault.AccessDenied)) {
		refusal := fault.New(fault.Kind(fmt.Sprintf("Slurm job %d lookup error: %s", spec.JobId, fault.InvalidUser)))
		refusal.Hints = fault.From(err).Hints
		return 0, refusal
	}
	if err != nil {
		return 0, err
	}
	return job.Status(exit), nil
}

// Receive stores the file that arrives on from. details is the argument that Send gave ReceiveCommand.
// It returns the destination as the user named it, which is empty if details did not come from Send.
func Receive(details string, from *os.File) (dest string, err error) {
	t := &transfer{}
	if err := json.Unmarshal([]byte(details), t); err != nil {
		return "", err
	}
	return string(t.Dest), t.store(from)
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
	t.Dest = []byte(dest)
	t.Base = []byte(info.Name())
	t.Size = info.Size()
	t.Mode = info.Mode().Perm()
	t.Modified = info.ModTime()
	return os.Open(source)
}

func (t *transfer) step(ctx context.Context, cluster *client.Client, id string) (*hostpb.StepSpec, error) {
	ref, err := job.ParseRef(id)
	if err != nil {
		return nil, err
	}
	details, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	spec := &hostpb.StepSpec{
		Kind: hostpb.StepKind_STEP_INTERNAL, Argv: []string{ReceiveCommand, string(details)}, Program: &api.Program{WorkDir: "/"},
	}
	if spec.JobId, err = fetch.RunningJobID(ctx, cluster, ref); err != nil || ref.Step == nil {
		return spec, err
	}
	nodes, err := stepio.Inspect(ctx, cluster.DialJob, &hostpb.StepRef{JobId: spec.JobId, Step: ref.Step})
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, fault.Hintf(fault.InvalidJob, "step %s is not running", id)
	}
	spec.Resources = &api.Resources{Nodes: nodes[0].Step.Nodes}
	return spec, nil
}

func (t *transfer) store(from *os.File) error {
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
	written, err := fill(file, from, t.Size)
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

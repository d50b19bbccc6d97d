// Package joblog reads what a batch job's script has written.
//
// At a site the file may be on the node's own disk, and a file of the same name on this host would be another. So it is always
// read on the run's first node, by a process that the keeper there starts as the job's owner. On one machine it is just opened.
package joblog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Reader copies logs. It remembers how far it has come in each, so runs that share a file get each part of it once.
type Reader struct {
	Cluster *client.Client
	// Stderr chooses the file that takes the errors.
	Stderr bool
	// Notef, if set, is told when a file is read here in place of on its node.
	Notef func(pattern string, args ...any)

	// positions are by path.
	positions map[string]*hostpb.LogPosition
}

// Error says which log could not be read. It wraps the cause.
type Error struct {
	Path, Node string
	Cause      error
}

func (e *Error) Error() string {
	return fmt.Sprintf("cannot read %s on %s: %v", e.Path, e.Node, e.Cause)
}
func (e *Error) Unwrap() error { return e.Cause }

// Copy writes what a run's log holds beyond what the reader has copied already.
func (r *Reader) Copy(ctx context.Context, to io.Writer, run *api.Job) error {
	return r.copy(ctx, to, run, &hostpb.LogRead{})
}

// Follow is Copy that goes on as the file grows, also after a break, until ctx ends. It then returns nil.
func (r *Reader) Follow(ctx context.Context, to io.Writer, run *api.Job) error {
	var backoff rpc.Backoff
	for ctx.Err() == nil {
		err := r.read(ctx, to, run, &hostpb.LogRead{Follow: true}, r.Cluster.AtSite())
		if ctx.Err() == nil && !fault.Is(err, fault.Unreachable) {
			return err
		}
		_ = backoff.Wait(ctx) // it fails only when ctx has ended
	}
	return nil
}

// CopyLast is Copy for no more than so many bytes at the log's end.
func (r *Reader) CopyLast(ctx context.Context, to io.Writer, run *api.Job, bytes int64) error {
	return r.copy(ctx, to, run, &hostpb.LogRead{LastBytes: bytes})
}

// CopyRange writes the bytes of a run's log from one offset up to another, or as many of them as it has.
func (r *Reader) CopyRange(ctx context.Context, to io.Writer, run *api.Job, start, end int64) error {
	return r.copy(ctx, to, run, &hostpb.LogRead{Start: start, End: end})
}

// Offset is where in a run's log the reader has come to. While a writer is called, that is the end of what it is given.
func (r *Reader) Offset(run *api.Job) int64 {
	return r.positions[job.LogPath(run, r.Stderr)].GetOffset()
}

// Rewind forgets how far a run's file was copied, as that run empties it.
func (r *Reader) Rewind(run *api.Job) { delete(r.positions, job.LogPath(run, r.Stderr)) }

// lastLines returns up to so many of the lines at a log's end that are not blank. Of a line that a progress bar drew
// again and again, it keeps the last drawing.
func (r *Reader) lastLines(ctx context.Context, run *api.Job, most int) (lines []string, err error) {
	const lastBytes = 4 << 10
	var text bytes.Buffer
	err = r.CopyLast(ctx, &text, run, lastBytes)
	for line := range strings.Lines(text.String()) {
		line = strings.TrimRight(line, " \t\r\n")
		if line = line[strings.LastIndexByte(line, '\r')+1:]; line != "" {
			lines = append(lines, strings.ToValidUTF8(line, "?"))
		}
	}
	return lines[max(0, len(lines)-most):], err
}

// copy falls back on this host's file if the node is out of reach, since a job's log matters most when its node has died.
func (r *Reader) copy(ctx context.Context, to io.Writer, run *api.Job, read *hostpb.LogRead) error {
	err := r.read(ctx, to, run, read, r.Cluster.AtSite())
	failed, ok := errors.AsType[*Error](err)
	if !ok || !fault.Is(err, fault.Unreachable) {
		return err
	}
	if info, err := os.Stat(failed.Path); err != nil || info.Sys().(*syscall.Stat_t).Uid != run.Owner.GetUid() {
		failed.Cause = &fault.Error{Kind: "the node is out of reach", Hints: fault.From(failed.Cause).Hints}
		return failed
	}
	if r.Notef != nil {
		r.Notef("%s is out of reach, so this is %s as this host has it", failed.Node, failed.Path)
	}
	return r.read(ctx, to, run, read, false)
}

func (r *Reader) read(ctx context.Context, to io.Writer, run *api.Job, read *hostpb.LogRead, onNode bool) (err error) {
	if r.positions == nil {
		r.positions = map[string]*hostpb.LogPosition{}
	}
	path := job.LogPath(run, r.Stderr)
	read.From = r.positions[path]
	var writeErr error
	take := func(part *hostpb.LogPart) error {
		r.positions[path] = part.Next
		_, writeErr = to.Write(part.Data)
		return writeErr
	}
	if onNode {
		err = r.readOnNode(ctx, run, read, take)
	} else {
		err = readFile(ctx, path, read, take)
	}
	if err == nil || writeErr != nil {
		return writeErr
	}
	return &Error{Path: path, Node: job.BatchPlace(run).Node, Cause: err}
}

func (r *Reader) readOnNode(ctx context.Context, run *api.Job, read *hostpb.LogRead, take takePart) error {
	raw, err := r.Cluster.DialLog(ctx, &api.LogRef{Job: job.RefTo(run), Run: run.Run, Stderr: r.Stderr})
	if err != nil {
		return err
	}
	defer raw.Close()
	stop := context.AfterFunc(ctx, func() { raw.Close() })
	defer stop()
	conn := wire.New(raw)
	conn.Limit = 2 * partBytes
	err = conn.Send(&hostpb.KeeperCall{WireVersion: api.WireVersion, Purpose: &hostpb.KeeperCall_ReadLog{ReadLog: read}})
	for err == nil {
		event := &hostpb.StepEvent{}
		switch err = conn.Receive(event); {
		case err != nil:
		case event.GetRefused() != nil:
			return fault.FromProto(event.GetRefused())
		case len(event.GetLog().GetData()) == 0:
			return nil
		default:
			if err := take(event.GetLog()); err != nil {
				return err
			}
		}
	}
	return fault.Hintf(fault.Unreachable, "the connection to %s was lost", job.FirstHost(run))
}

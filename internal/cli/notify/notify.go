// Package notify runs a job's --notify command. A keeper starts it on a node, as the job's owner, so it reads the log with their
// rights.
package notify

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Command is what the keeper starts.
var Command = &cli.Command{Name: job.NotifyCommand, Run: run}

// The tail of a log, or of what the command prints, ends at whichever of these comes first. Chat services refuse long messages.
const (
	tailLines = 20
	tailBytes = 1500
)

func run(ctx context.Context, c *cli.Call) error {
	if len(c.Args) != 2 {
		return errors.New("only sbatch --notify runs this")
	}
	_ = os.Chdir(c.Args[0]) // this node may lack the job's folder, and the news matters more
	logs := slices.Compact(slices.DeleteFunc([]string{os.Getenv(job.NotifyOutput), os.Getenv(job.NotifyError)},
		func(path string) bool { return path == "" }))
	message := fmt.Sprintf("Job %s (%s) ended as %s: %s\n", os.Getenv(job.NotifyJob), printable.Text(os.Getenv("SLURM_JOB_NAME")),
		os.Getenv(job.NotifyState), printable.Text(os.Getenv(job.NotifyCause)))
	for _, path := range logs {
		message += lastLines(readEnd(path))
	}
	asJSON, err := json.Marshal(struct {
		Text string `json:"text"`
	}{message})
	if err != nil {
		return err
	}

	// The keeper sends SIGTERM at the time limit.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	var printed ending
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", c.Args[1])
	cmd.Env = append(os.Environ(), "SLUICE_JSON="+string(asJSON))
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = strings.NewReader(message), &printed, &printed, time.Second
	if err = cmd.Run(); ctx.Err() != nil {
		err = errors.New("it ran out of time")
	}
	if err == nil || errors.Is(err, exec.ErrWaitDelay) || len(logs) == 0 {
		return nil
	}
	log, openErr := os.OpenFile(logs[len(logs)-1], os.O_WRONLY|os.O_APPEND|syscall.O_NONBLOCK, 0)
	if openErr != nil {
		return errors.Join(err, openErr)
	}
	_, err = fmt.Fprintf(log, "sluice: error: the command of --notify failed: %v\n%s", err, lastLines(printed))
	return errors.Join(err, log.Close())
}

// ending keeps the last of what is written to it.
type ending []byte

func (e *ending) Write(data []byte) (int, error) {
	*e = append(*e, data...)
	*e = (*e)[max(0, len(*e)-tailBytes):]
	return len(data), nil
}

// readEnd returns the last bytes of a log, or none if it is no plain file here.
func readEnd(path string) []byte {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data := make([]byte, min(info.Size(), tailBytes))
	n, _ := file.ReadAt(data, info.Size()-int64(len(data))) // what could be read is better than nothing
	return data[:n]
}

func lastLines(data []byte) string {
	lines := bytes.FieldsFunc(data, func(r rune) bool { return r == '\n' || r == '\r' })
	var text strings.Builder
	for _, line := range lines[max(0, len(lines)-tailLines):] {
		text.WriteString(printable.Text(string(line)) + "\n")
	}
	return text.String()
}

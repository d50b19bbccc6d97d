package logs

import (
	"context"
	"encoding/base64"
	"errors"
	"os"
	"strconv"

	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client/joblog"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Read is the end on the node. The keeper starts it with the caller's connection as standard input. Its arguments are the file's
// path, a LogRead in base64, and the owner's uid, gid and groups.
var Read = &cli.Command{Name: job.LogReader, Run: read}

func read(ctx context.Context, c *cli.Call) error {
	if len(c.Args) < 4 {
		return errors.New("only the keeper runs this")
	}
	var ids []uint32
	for _, word := range c.Args[2:] {
		id, err := strconv.ParseUint(word, 10, 32)
		if err != nil {
			return err
		}
		ids = append(ids, uint32(id))
	}
	if err := (&spawn.User{UID: ids[0], GID: ids[1], Groups: ids[2:]}).Become(); err != nil {
		return err
	}
	request := &hostpb.LogRead{}
	encoded, err := base64.StdEncoding.DecodeString(c.Args[1])
	if err := errors.Join(err, request.UnmarshalVT(encoded)); err != nil {
		return err
	}
	return joblog.Serve(ctx, os.Stdin, c.Args[0], request)
}

package keeper

import (
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// serveLog has a process of the job's owner read a log for a caller on another host. The process is no part of the job, which
// may be suspended or long over. It takes the connection over, so the keeper neither opens the file nor holds any of it.
func (k *Keeper) serveLog(conn *wire.Conn, who caller, read *hostpb.LogRead) {
	if who.log == nil || read == nil {
		refuseCall(conn, fault.Hintf(fault.AccessDenied, "a log is read with a grant for it, which allows nothing else"))
		return
	}
	if !k.countReaders(who.uid, 1) {
		refuseCall(conn, fault.Hintf(fault.TooManyJobs, "a user may read %d logs on %s at a time", maxLogReaders, k.Host))
		return
	}
	defer k.countReaders(who.uid, -1)
	reader, err := k.startReader(conn.Conn.(*net.UnixConn), who.log, read)
	if err != nil {
		refuseCall(conn, fault.Hintf("Cannot read the log", "%s: %v", k.Host, err))
		return
	}
	conn.Close()
	_ = reader.Wait() // the caller has been told of any failure, or has lost the connection
}

// countReaders reports false, and changes nothing, if the user would have too many.
func (k *Keeper) countReaders(uid uint32, change int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	open := k.open[uid]
	if open.readers += change; open.readers > maxLogReaders {
		return false
	}
	k.open[uid] = open
	return true
}

func (k *Keeper) startReader(conn *net.UnixConn, log *hostpb.LogFile, read *hostpb.LogRead) (*exec.Cmd, error) {
	request, err := read.MarshalVT()
	if err != nil {
		return nil, err
	}
	socket, err := conn.File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	// It starts as the keeper's user, and becomes the owner by itself. Package spawn says why.
	args := []string{job.LogReader, log.Path, base64.StdEncoding.EncodeToString(request)}
	groups, err := users.Groups(log.Uid)
	if err != nil {
		return nil, err
	}
	for _, id := range append([]uint32{log.Uid, log.Gid}, groups...) {
		args = append(args, fmt.Sprint(id))
	}
	cmd := exec.Command(k.Executable, args...)
	cmd.Args[0], cmd.Env, cmd.Dir, cmd.Stdin, cmd.Stderr = "sluice", []string{}, "/", socket, os.Stderr
	return cmd, cmd.Start()
}

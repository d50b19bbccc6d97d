package launch

import (
	"os"
	"sync"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/host/container"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// stepContainer is the container that a step's tasks share on this node. It is nil for a step that has none.
type stepContainer struct {
	peers *container.Peers
	// start makes it, for the first task that asks. That is after the step is prepared, as it needs the other nodes' messages.
	start func() (container.Runner, error)
	// runner is set once it has started.
	runner container.Runner
}

// newContainer must be called before the helper becomes the user.
func (s *nodeStep) newContainer() *stepContainer {
	wanted, owner := s.spec.Program.GetContainer(), s.order.Job.Owner
	if wanted == nil {
		return nil
	}
	c := &stepContainer{}
	c.peers = container.NewPeers(s.launch.World.FirstNode, s.launch.Node, s.launch.Step.NodeCount,
		func(to uint32, message *hostpb.ImageMessage) {
			s.emit(&hostpb.StepEvent{Node: to, Event: &hostpb.StepEvent_Image{Image: message}})
		})
	described := &container.Step{
		Container: wanted, WorkDir: s.spec.Program.GetWorkDir(), User: owner.GetUser(), Group: owner.GetGroup(),
		JobDir: s.order.TmpDir, SharedMemory: s.order.ShmDir,
		CacheDir: container.HostCache(s.order.Home, owner.GetUid(), owner.GetGid()),
		GPUs:     len(step.GPUs(s.launch.Share.Gres)) > 0, Peers: c.peers,
		Print: s.noticeInTime, Terminal: s.spec.Terminal != nil, Start: s.startOnHost,
	}
	if argv := s.spec.Argv; s.spec.Kind == hostpb.StepKind_STEP_BATCH {
		described.Script = argv[len(argv)-len(s.order.Job.Program.GetArguments())-1]
	}
	c.start = sync.OnceValues(func() (_ container.Runner, err error) {
		described.Env = s.environment
		if c.runner, err = container.Start(s.stopping, described); err != nil && s.stopping.Err() != nil {
			return nil, os.ErrProcessDone
		}
		return c.runner, err
	})
	return c
}

func (s *nodeStep) startOnHost(argv []string, files []*os.File) (wait func() syscall.WaitStatus, err error) {
	process, err := s.children.start(command{argv: argv, dir: "/", files: files})
	if err != nil {
		return nil, err
	}
	return func() syscall.WaitStatus { return process.wait().Status }, nil
}

// startProgram starts the task's own program, in the step's container if it has one. Prologs and epilogs run outside it.
func (t *task) startProgram(cmd command) (*process, error) {
	s := t.step
	if s.container == nil {
		return s.start(cmd)
	}
	runner, err := s.container.start()
	if err != nil {
		return nil, err
	}
	var errno syscall.Errno
	if cmd.argv, cmd.env, errno = runner.Command(cmd.argv, cmd.env, jobenv.Env(t.order.Environment)); errno != 0 {
		return nil, &startError{stageExec, errno}
	}
	cmd.dir = "/"
	return s.children.start(cmd)
}

func (c *stepContainer) deliver(message *hostpb.ImageMessage) {
	if c != nil {
		c.peers.Deliver(message)
	}
}

// release follows the tasks' end, and remove the end of every process.
func (c *stepContainer) release() {
	if c != nil && c.runner != nil {
		c.runner.Release()
	}
}

func (c *stepContainer) remove() {
	if c != nil && c.runner != nil {
		c.runner.Remove()
	}
}

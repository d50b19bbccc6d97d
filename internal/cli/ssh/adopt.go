package ssh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/tools/sshd"
)

// These are a login's three stages, as packaging/ssh sets them up. The first two take a state folder, if it is not the usual one.
var (
	// PAM is run by pam_exec, as root. It refuses a user with no job here, and has the keeper adopt the sshd of one who has.
	PAM = &cli.Command{Name: "ssh-pam", Run: pam}
	// Session is sshd's ForceCommand. It starts Login in that job.
	Session = &cli.Command{Name: "ssh-session", Run: session}
	// Login takes the user's home folder and their command.
	Login = &cli.Command{Name: "ssh-login", Run: login}
)

// adoptTimeout allows for a Prolog that has yet to end, and is within sshd's usual LoginGraceTime.
const adoptTimeout = 90 * time.Second

// hostCluster finds this host's cluster, whatever the user's variables say.
func hostCluster(args []string) (*client.Client, error) {
	dir := home.Shared()
	if len(args) > 0 {
		dir = args[0]
	}
	h, err := home.At(cmp.Or(dir, home.System))
	return client.At(h), err
}

func askKeeper(ctx context.Context, cluster *client.Client, asked *hostpb.Adoption) (*hostpb.Adopted, error) {
	ctx, cancel := context.WithTimeout(ctx, adoptTimeout)
	defer cancel()
	place, err := wire.Adopt(ctx, cluster.DialKeeper, asked)
	if err != nil && !fault.Is(err, fault.AccessDenied) {
		err = fault.Hintf(fault.AccessDenied, "Sluice does not answer on this host: %v", err)
	}
	return place, err
}

// pamItems returns whom PAM asks about, and at which stage, and replaces the environment. pam_env may have let the user set
// any variable, even a first PAM_USER. pam_exec adds its own last, and os.Getenv would find the first.
func pamItems() (user, stage string, err error) {
	given, err := os.ReadFile("/proc/self/environ")
	for variable := range strings.SplitSeq(string(given), "\x00") {
		switch name, value, _ := strings.Cut(variable, "="); name {
		case "PAM_USER":
			user = value
		case "PAM_TYPE":
			stage = value
		}
	}
	os.Clearenv()
	return user, stage, errors.Join(err, os.Setenv("PATH", jobenv.DefaultPath), os.Setenv("HOME", "/"))
}

func pam(ctx context.Context, c *cli.Call) error {
	name, stage, err := pamItems()
	switch {
	case err != nil || stage == "close_session":
		return err
	case stage != "account" && stage != "open_session" || os.Geteuid() != 0:
		return fault.Hintf(fault.BadRequest, "%s is for pam_exec, in the account and session stacks of sshd", c.Command.Name)
	}
	user, _ := users.ByName(name)
	if user.Name == "" || !strings.EqualFold(user.Name, name) && isNumber(name) {
		return fault.Hintf(fault.InvalidUser, "this host knows no user %q", name)
	}
	asked := &hostpb.Adoption{Uid: user.UID}
	if stage == "open_session" {
		// An orphan's parent is init, which must not be put in a job.
		if asked.Pid = uint32(os.Getppid()); asked.Pid <= 1 {
			return errors.New("sshd has gone")
		}
	}
	cluster, err := hostCluster(c.Args)
	if err == nil {
		_, err = askKeeper(ctx, cluster, asked)
	}
	return err
}

// isNumber picks out a name that users.ByName would take for another user's id.
func isNumber(name string) bool {
	_, err := strconv.ParseUint(name, 10, 32)
	return err == nil
}

// ofTheLogin reports whether a variable describes the connection, and so replaces the job's.
func ofTheLogin(name string) bool {
	return strings.HasPrefix(name, "SSH_") || strings.HasPrefix(name, "LC_") ||
		slices.Contains([]string{"TERM", "LANG", "DISPLAY", "XAUTHORITY", "KRB5CCNAME"}, name)
}

func session(ctx context.Context, c *cli.Call) error {
	cluster, err := hostCluster(c.Args)
	if err != nil {
		return err
	}
	from, _ := strconv.ParseUint(os.Getenv("SLURM_JOB_ID"), 10, 32) // with none, the connection stays where it is
	place, err := askKeeper(ctx, cluster, &hostpb.Adoption{Uid: uint32(os.Getuid()), Pid: uint32(os.Getpid()),
		JobId: uint32(from)})
	if err != nil {
		return err
	}
	spec := sessionSpec(place.JobId, place.Node, []string{Login.Name, cmp.Or(os.Getenv("HOME"), "/"), os.Getenv(commandVariable)})
	// The job's own would name the agent, the terminal and the display of the login that submitted it.
	stale := jobenv.Env{"SSH_AUTH_SOCK=", "SSH_TTY=", "DISPLAY=", "XAUTHORITY="}
	spec.Environment = stale.With(jobenv.Env(os.Environ()).Without(func(name string) bool { return !ofTheLogin(name) }))
	return runSession(ctx, cluster, spec, term.IsTerminal(int(os.Stdin.Fd())))
}

// commandVariable is where sshd puts the command, or the subsystem, that ForceCommand has replaced.
const commandVariable = "SSH_ORIGINAL_COMMAND"

func login(_ context.Context, c *cli.Call) error {
	if len(c.Args) != 2 {
		return fault.Hintf(fault.BadRequest, "%s takes a folder and a command", c.Command.Name)
	}
	dir, command := c.Args[0], c.Args[1]
	// As with any ssh, a relative path starts from there.
	if err := os.Chdir(dir); err != nil {
		fmt.Fprintln(c.Err, "Could not chdir to home directory:", err)
	}
	if program, _, _ := strings.Cut(command, " "); program == "internal-sftp" {
		return sshd.ServeFiles(os.Stdin, os.Stdout)
	}
	// bash reads .bashrc for a command from ssh only if no shell is above it.
	env := jobenv.Env(os.Environ()).Without(func(name string) bool {
		return name == "SHLVL" || name == commandVariable || ofTheLogin(name) && os.Getenv(name) == ""
	})
	argv := sshd.Shell(command)
	return syscall.Exec(argv[0], argv, env)
}

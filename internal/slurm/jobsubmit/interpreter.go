package jobsubmit

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

//go:embed driver.lua
var driver string

// bootstrap keeps the driver out of what ps shows. An older Lua could not even parse that, and exits with the status tooOld.
const (
	bootstrap = "if not math.tointeger then os.exit(51) end assert(load(os.getenv('SLUICE_DRIVER'), '=driver'))()"
	tooOld    = 51
)

// DefaultTimeout is JobSubmitTimeout, in seconds, where that is not set.
const DefaultTimeout = 5

const maxScriptBytes = 1 << 20

// ReadScript reads a job_submit.lua.
func ReadScript(path string) (*api.SubmitScript, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxScriptBytes {
		return nil, fmt.Errorf("%s is not a file of at most %d bytes", path, maxScriptBytes)
	}
	text, err := os.ReadFile(path)
	return &api.SubmitScript{Path: path, Text: text, Modified: info.ModTime().UnixNano()}, err
}

// interpreter is a Lua process that runs driver.lua. It is sent Lua expressions, which it parses faster than it could anything
// else. It sends back lists of strings, of which the first says what the rest are. They have pipes of their own, since a script
// may print, and the programs that it runs may read.
type interpreter struct {
	script *api.SubmitScript
	limit  time.Duration
	log    *slog.Logger
	// config is the one whose partitions it has been sent.
	config *api.Config

	process  *os.Process
	to, from *os.File
	reader   *bufio.Reader
	// exited is closed once the process has ended, and status then says how.
	exited chan struct{}
	status *os.ProcessState
}

func findLua(configured string) (string, error) {
	if configured != "" {
		path, err := exec.LookPath(configured)
		if err != nil {
			return "", fmt.Errorf("JobSubmitInterpreter: %w", err)
		}
		return path, nil
	}
	for _, name := range [...]string{"lua5.4", "lua5.3", "lua"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	host, _ := os.Hostname() // it is only for the message
	return "", fmt.Errorf("JobSubmitPlugins=lua needs Lua 5.3 or 5.4, and %s has no lua5.4, lua5.3 or lua on its PATH: "+
		"install the package lua5.4 (Debian, Ubuntu) or lua (RHEL), or set JobSubmitInterpreter", host)
}

// start returns an interpreter that has loaded a script.
func (p *Plugins) start(ctx context.Context, cfg *api.Config, script *api.SubmitScript) (*interpreter, error) {
	program, err := findLua(cfg.Hooks.Interpreter)
	if err != nil {
		return nil, err
	}
	it := &interpreter{script: script, log: p.log, limit: DefaultTimeout * time.Second, exited: make(chan struct{})}
	if seconds := cfg.Hooks.SubmitTimeout; seconds > 0 {
		it.limit = time.Duration(seconds) * time.Second
	}
	if err := it.spawn(program, p.environment(cfg)); err != nil {
		return nil, fmt.Errorf("starting %s: %w", program, err)
	}
	setup := record("path", text(script.GetPath()), "text", text(string(script.GetText())),
		"constants", constants(cfg), "kinds", fieldKinds(),
		"folder", either(checkFolder(cfg, script.GetPath()) == nil, text(filepath.Dir(script.GetPath())), none))
	a, err := it.exchange(ctx, setup, nil)
	if err == nil && a.failure != "" {
		err = errors.New(a.failure)
	} else if it.ended() && it.status.ExitCode() == tooOld {
		err = fmt.Errorf("JobSubmitPlugins=lua needs Lua 5.3 or 5.4, and %s is older: install lua5.4", program)
	}
	if err != nil {
		it.close()
		return nil, err
	}
	return it, nil
}

func (it *interpreter) spawn(program string, environment []string) error {
	input, to, err := os.Pipe()
	if err != nil {
		return err
	}
	defer input.Close()
	from, output, err := os.Pipe()
	if err != nil {
		return errors.Join(err, to.Close())
	}
	defer output.Close()
	cmd := exec.Command(program, "-e", bootstrap)
	cmd.Env, cmd.Dir = append(slices.Clip(environment), "SLUICE_DRIVER="+driver), "/"
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stderr, os.Stderr, []*os.File{input, output}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	it.to, it.from, it.reader = to, from, bufio.NewReader(from)
	started := make(chan error)
	go func() {
		// A script in a loop must die with us. The kernel sends that signal when the parent's thread ends, so this one stays.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		if started <- err; err != nil {
			return
		}
		_ = cmd.Wait() // the state says how it ended
		it.status = cmd.ProcessState
		close(it.exited)
		it.interrupt() // a program that the script ran may still hold the pipes
	}()
	if err := <-started; err != nil {
		return errors.Join(err, to.Close(), from.Close())
	}
	it.process = cmd.Process
	return nil
}

func (it *interpreter) setDeadline(at time.Time) {
	_, _ = it.to.SetDeadline(at), it.from.SetDeadline(at) // they fail only once the pipes are closed
}

func (it *interpreter) interrupt() { it.setDeadline(time.Unix(1, 0)) }

func (it *interpreter) ended() bool {
	select {
	case <-it.exited:
		return true
	default:
		return false
	}
}

// close kills the process, and any programs that it is running.
func (it *interpreter) close() {
	if !it.ended() {
		_ = syscall.Kill(-it.process.Pid, syscall.SIGKILL) // it may have ended just now
	}
	it.to.Close()
	it.from.Close()
}

// answer is what one call of the script came to.
type answer struct {
	// failure is the error that the script raised, if it did not return.
	failure string
	// code is what it returned, and empty if that was no number.
	code     string
	messages []string
	// fields and variables are what it assigned, in order.
	fields, variables []assignment
}

type assignment struct{ name, value string }

// exchange sends a request, answers what the script asks about d, and returns the result. After an error the interpreter is of
// no more use.
func (it *interpreter) exchange(ctx context.Context, request literal, d *description) (*answer, error) {
	deadline := time.Now().Add(it.limit)
	it.setDeadline(deadline)
	stop := context.AfterFunc(ctx, it.interrupt)
	a, err := it.converse(request, d)
	switch cancelled := !stop(); {
	case cancelled:
		return nil, context.Cause(ctx)
	case err == nil || errors.Is(err, errGarbled):
		return a, err
	}
	select {
	case <-it.exited:
		return nil, fmt.Errorf("%s ended its interpreter: %v", it.script.GetPath(), it.status)
	case <-time.After(time.Until(deadline)):
		return nil, fmt.Errorf("%s did not finish within %v (JobSubmitTimeout)", it.script.GetPath(), it.limit)
	}
}

var errGarbled = errors.New("job_submit.lua sent a value that is too long, or wrote to a file descriptor that is not its own")

func (it *interpreter) converse(request literal, d *description) (*answer, error) {
	a, err := &answer{}, it.send(request)
	for err == nil {
		var verb, first, second string
		if verb, first, second, err = it.receive(); err != nil {
			break
		}
		switch verb {
		case "log":
			it.logLine(first, second)
		case "ask":
			err = it.send(lookUp(d, first, second))
		case "tell":
			a.messages = append(a.messages, first)
		case "set":
			a.fields = append(a.fields, assignment{first, second})
		case "export":
			a.variables = append(a.variables, assignment{first, second})
		case "done":
			a.code = first
			return a, nil
		case "failed":
			a.failure = first
			return a, nil
		default:
			err = errGarbled
		}
	}
	return nil, err
}

func (it *interpreter) logLine(level, line string) {
	severity := slog.LevelDebug
	switch level {
	case "error":
		severity = slog.LevelError
	case "0":
		severity = slog.LevelInfo
	}
	it.log.Log(context.Background(), severity, "job_submit.lua", "says", line)
}

func (it *interpreter) send(value literal) error {
	_, err := it.to.WriteString(strconv.Itoa(len(value)) + "\n" + string(value))
	return err
}

// receive reads a line that has a verb and two lengths, and then the two strings.
func (it *interpreter) receive() (verb, first, second string, err error) {
	line, err := it.reader.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return "", "", "", errGarbled
	} else if err != nil {
		return "", "", "", err
	}
	words := strings.Fields(string(line))
	if len(words) != 3 {
		return "", "", "", errGarbled
	}
	m, errM := strconv.ParseUint(words[1], 10, 32)
	n, errN := strconv.ParseUint(words[2], 10, 32)
	if errM != nil || errN != nil || m+n > 2*jobspec.MaxScriptBytes {
		return "", "", "", errGarbled
	}
	both := make([]byte, m+n)
	_, err = io.ReadFull(it.reader, both)
	return words[0], string(both[:m]), string(both[m:]), err
}

package images

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// User and Password are the login of a private registry.
const (
	User     = "ada"
	Password = "secret"
)

const passwordHash = "$2b$04$aBpq/GJwTIJz28.U5yf8Se3PneBwVctTgtNksZ/lijBWoX86YA3Zm"

// Registry is a docker-registry on loopback.
type Registry struct {
	// Address is its host and port.
	Address string
	dir     string
	cmd     *exec.Cmd
}

// Serve starts a registry that keeps its images in dir. If a launcher such as nsenter is given, it runs under that.
func Serve(dir string, private bool, launcher ...string) (*Registry, error) {
	config := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: '127.0.0.1:0'}\n", dir)
	if private {
		config += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", dir+"/users")
	}
	err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(dir+"/config.yml", []byte(config), 0o644),
		os.WriteFile(dir+"/users", []byte(User+":"+passwordHash+"\n"), 0o644))
	if err != nil {
		return nil, err
	}
	requests, err := os.Create(dir + "/requests")
	if err != nil {
		return nil, err
	}
	defer requests.Close()
	argv := slices.Concat(launcher, []string{"docker-registry", "serve", dir + "/config.yml"})
	r := &Registry{dir: dir, cmd: exec.Command(argv[0], argv[1:]...)}
	r.cmd.Stdout, r.cmd.SysProcAttr = requests, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	log, err := r.cmd.StderrPipe()
	if err = errors.Join(err, r.cmd.Start()); err != nil {
		return nil, err
	}
	listening, said := regexp.MustCompile(`listening on ([0-9.:]+)`), ""
	for lines := bufio.NewScanner(log); lines.Scan(); said += lines.Text() + "\n" {
		if match := listening.FindStringSubmatch(lines.Text()); match != nil {
			r.Address = match[1]
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return r, nil
		}
	}
	return nil, fmt.Errorf("docker-registry: %w\n%s", r.cmd.Wait(), said)
}

// Close stops it.
func (r *Registry) Close() {
	_ = r.cmd.Process.Kill()
	_ = r.cmd.Wait()
}

// Push stores an image under a name such as "lab/app:1".
func (r *Registry) Push(tag string, image v1.Image) error {
	ref, err := name.ParseReference(r.Address + "/" + tag)
	if err != nil {
		return err
	}
	return remote.Write(ref, image, remote.WithAuth(&authn.Basic{Username: User, Password: Password}))
}

// Downloads counts the requests for a layer's bytes.
func (r *Registry) Downloads(layer v1.Layer) (count int) {
	for line := range strings.Lines(string(must(os.ReadFile(r.dir + "/requests")))) {
		if strings.Contains(line, `"GET `) && strings.Contains(line, "/blobs/"+must(layer.Digest()).String()) {
			count++
		}
	}
	return count
}

// Spoil changes a byte of a stored layer.
func (r *Registry) Spoil(layer v1.Layer) error {
	hex := must(layer.Digest()).Hex
	path := filepath.Join(r.dir, "docker/registry/v2/blobs/sha256", hex[:2], hex, "data")
	data := must(os.ReadFile(path))
	data[len(data)/2]++
	return os.WriteFile(path, data, 0o644)
}

package main

import (
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sluice-hpc/sluice/test/containers/images"
)

// containers times a step in a cached image, beside the same image under Apptainer and Podman, which must be on PATH.
func containers(s *stage) {
	const samples = 31
	c := s.add("")
	registry, err := images.Serve(c.path("registry"), false)
	if c.check(err); err != nil {
		return
	}
	defer registry.Close()
	c.check(registry.Push("shell", images.New(v1.Config{Env: []string{"PATH=/bin"}}, images.Shell())))
	image := registry.Address + "/shell"

	// Podman is given its own store and the same runtime, and is spared what Sluice does not do either: a network and a log.
	policy := c.path("policy.json")
	c.check(os.WriteFile(policy, []byte(`{"default": [{"type": "insecureAcceptAnything"}]}`), 0o644))
	podman := []string{
		"podman", "--root", c.path("podman"), "--runroot", c.path("podman-run"),
		"--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none",
	}
	c.env = append(c.env, "SLUICE_IMAGE_CACHE="+c.path("images"), "APPTAINER_CACHEDIR="+c.path("apptainer"))
	c.output("srun", append(podman, "pull", "--quiet", "--tls-verify=false", "--signature-policy", policy, image)...)
	c.output("srun", "apptainer", "pull", "--no-https", "shell.sif", "docker://"+image)
	for _, way := range []struct {
		name string
		args []string
	}{
		{"srun true", []string{"true"}},
		{"srun --container-image=IMAGE true", []string{"--container-image=" + image, "true"}},
		{"srun apptainer exec IMAGE.sif true", []string{"apptainer", "exec", "--userns", "shell.sif", "true"}},
		{"srun podman run IMAGE true", append(podman, "run", "--rm", "--network=host", "--log-driver=none", image, "true")},
	} {
		c.output("srun", way.args...)
		c.say(way.name, "%.1f ms", 1000*repeated(samples, "srun", way.args...)(c))
	}
	c.output("srun", append(podman, "system", "reset", "--force")...)
}

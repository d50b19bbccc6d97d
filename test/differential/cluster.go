package main

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

// An outcome is what the conformance runner makes of a script.
type outcome struct {
	Text     string `json:"text"`
	Finished bool   `json:"finished"`
}

// A system is Slurm or Sluice, as bash commands that are given a folder in $1 and the configuration in $2.
type system struct{ up, enter, down string }

var slurm = system{
	up:    `bench/reference-slurm up "$1" "$2"`,
	enter: `. "$1/env"`,
	down:  `bench/reference-slurm down "$1"`,
}

const enterSluice = `export SLUICE_HOME=$1/home PATH=$1/bin:$PATH`

var sluice = system{
	up: `mkdir -p "$1/bin" && cp "$SLUICE" "$1/bin/sluice" && "$1/bin/sluice" link "$1/bin" && ` + enterSluice +
		` && sluice up --emulate --multi-user --config "$2"`,
	enter: enterSluice,
	down:  enterSluice + " && sluice down --cancel",
}

// A cluster runs scripts on a system, which it starts for the first.
type cluster struct {
	system
	config config
	// cache, unless empty, is a folder that keeps outcomes between runs.
	cache string

	dir     string
	runner  *exec.Cmd
	scripts io.WriteCloser
	answers *json.Decoder
}

func (c *cluster) command(script string) *exec.Cmd {
	return exec.Command("bash", "-c", script, "bash", filepath.Join(c.dir, "c"), filepath.Join(c.dir, "cluster.conf"))
}

func (c *cluster) start() (err error) {
	if c.dir, err = os.MkdirTemp("", "diff"); err != nil {
		return err
	}
	err = errors.Join(os.Chmod(c.dir, 0o755), os.WriteFile(filepath.Join(c.dir, "cluster.conf"), []byte(c.config.text), 0o644))
	if err != nil {
		return err
	}
	if out, err := c.command(c.up).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", c.up, err, out)
	}
	runner := c.command(c.enter + " && PATIENCE=10 exec test/conformance/run --serve")
	runner.Stderr = os.Stderr
	if c.scripts, err = runner.StdinPipe(); err != nil {
		return err
	}
	answers, err := runner.StdoutPipe()
	if err != nil {
		return err
	}
	c.runner, c.answers = runner, json.NewDecoder(answers)
	return runner.Start()
}

func (c *cluster) stop() (err error) {
	if c.runner != nil {
		err = errors.Join(c.scripts.Close(), c.runner.Wait())
	}
	if c.dir != "" {
		err = errors.Join(err, c.command(c.down).Run(), os.RemoveAll(c.dir))
	}
	c.dir, c.runner = "", nil
	return err
}

// run returns a script's outcome, from the cache if it is there.
func (c *cluster) run(script string) (o outcome, err error) {
	kept := filepath.Join(c.cache, fmt.Sprintf("%x", sha256.Sum256([]byte(c.config.text+script))))
	if c.cache != "" {
		if data, err := os.ReadFile(kept); err == nil {
			return outcome{string(data), true}, nil
		}
	}
	if c.runner == nil {
		if err := c.start(); err != nil {
			return o, err
		}
	}
	if err := json.NewEncoder(c.scripts).Encode(script); err != nil {
		return o, err
	}
	if err := c.answers.Decode(&o); err != nil {
		return o, fmt.Errorf("reading from the runner: %w", err)
	}
	if c.cache != "" && o.Finished {
		err = os.WriteFile(kept, []byte(o.Text), 0o644)
	}
	return o, err
}

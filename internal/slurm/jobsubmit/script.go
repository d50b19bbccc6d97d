package jobsubmit

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// runScript has slurm_job_submit or slurm_job_modify look at a job, and carries out what it assigned.
func (p *Plugins) runScript(ctx context.Context, d *description) error {
	a, err := p.callScript(ctx, d)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return p.failed(d, err.Error())
	case a.failure != "":
		return p.failed(d, a.failure)
	}
	d.tell(a.messages)
	// As in Slurm, a script that returns no number lets the job pass.
	if code, _ := strconv.ParseFloat(a.code, 64); int64(code) != 0 {
		return fault.Hintf(refusalFor(int64(code)), fault.RefusedBySite)
	}
	for _, set := range d.inOrder(a.fields) {
		if err := d.assign(set); errors.Is(err, errNotHonoured) {
			p.noEffect(d, set.name, set.value)
		} else if err != nil {
			return p.failed(d, fmt.Sprintf("job_submit.lua set %s to %.100q: %s", set.name, set.value, causeOf(err)))
		}
	}
	for _, set := range a.variables {
		if !d.export(set) {
			p.noEffect(d, "environment."+set.name, "") // its value may be a secret
		}
	}
	return nil
}

func (p *Plugins) callScript(ctx context.Context, d *description) (*answer, error) {
	c := d.call
	if c.broken != nil {
		return nil, c.broken
	}
	end, err := p.turns.take(ctx, c.User.Uid)
	if err != nil {
		return nil, err
	}
	defer end()
	it, err := p.interpreterFor(ctx, c.config)
	if err != nil {
		c.broken = err
		return nil, err
	}
	// A script that is stopped half way loses its globals, so a user who hangs up does not stop it.
	a, err := it.exchange(context.WithoutCancel(ctx), d.request(it.config), d)
	if err != nil {
		it.close()
		c.broken = err
		return nil, err
	}
	it.config = c.config
	p.pool.put(it)
	return a, nil
}

// request is what driver.lua needs to call the script. It has the partitions of known already.
func (d *description) request(known *api.Config) literal {
	var t, closed table
	t.put("uid", number(d.call.User.Uid))
	t.put("job", d.values())
	if d.job != nil {
		t.put("record", jobRecord(d.job))
	}
	if known != d.call.config {
		t.put("partitions", partitionRecords(d.call.config))
	}
	for _, p := range d.call.config.Partitions {
		if !mayUse(d.call.User, p) {
			closed.putAt(text(p.Name), "true")
		}
	}
	t.put("closed", closed.literal())
	return t.literal()
}

// tell passes on the script's messages as Slurm does: line by line, with no empty ones, and after the number of a component.
func (d *description) tell(messages []string) {
	for _, message := range messages {
		for line := range strings.SplitSeq(message, "\n") {
			if line != "" && d.component != nil {
				d.call.tell(fmt.Sprint(*d.component, ": ", line))
			} else if line != "" {
				d.call.tell(line)
			}
		}
	}
}

func (p *Plugins) failed(d *description, cause string) error {
	cause = fmt.Sprintf("%.2000s", cause)
	p.log.Error("job_submit.lua failed, so a request was refused", "user", d.call.User.User, "error", cause)
	return fault.Hintf(fault.ScriptFailed, "the site's job_submit.lua has failed; tell the cluster's administrator").After(cause)
}

func (p *Plugins) noEffect(d *description, field, value string) {
	p.log.Warn("job_submit.lua set a field that has no effect",
		"field", field, "value", fmt.Sprintf("%.100s", value), "user", d.call.User.User)
}

// causeOf prefers a refusal's hint, as its words would name an option that the user did not give.
func causeOf(err error) string {
	if hints := fault.From(err).Hints; len(hints) > 0 {
		return hints[0]
	}
	return err.Error()
}

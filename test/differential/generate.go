package main

import (
	"fmt"
	"strings"
)

// A generator makes one case, whose jobs go to one partition.
type generator struct {
	dice
	partition partition
}

// A kind is a family of cases.
type kind struct {
	name   string
	weight int
	make   func(generator) piece
}

var kinds = []kind{
	{"salloc", 30, generator.salloc},
	{"srun", 16, generator.srun},
	{"sbatch", 12, generator.sbatch},
	{"held", 20, generator.held},
	{"hetjob", 4, generator.hetjob},
	{"crowd", 4, generator.crowd},
	{"limits", 6, generator.limits},
	{"reservation", 4, generator.reservation},
	{"accounts", 4, generator.accounts},
}

// generate returns the case of a configuration that has a number, and the name of its kind.
func generate(c config, number int) (string, piece) {
	d := newDice(c.seed, uint64(1+number))
	g := generator{d, oneOf(d, c.cpu, c.cpu, c.cpu, c.gpu, c.gpu, c.short)}
	total := 0
	for _, k := range kinds {
		total += k.weight
	}
	i := 0
	for at := d.IntN(total); at >= kinds[i].weight; i++ {
		at -= kinds[i].weight
	}
	return kinds[i].name, kinds[i].make(g)
}

// request is a job's partition, and up to so many options.
func (g generator) request(most int) piece {
	where, n := text(" -p"+g.partition.name), 1+g.IntN(most)
	if g.partition.gpus == 0 {
		return join(where, g.pick(n, jobOptions))
	}
	return join(where, g.pick(n, jobOptions, gpuOptions))
}

// inside is a command line, in double quotes, that reports on its job and runs some steps.
func (g generator) inside() piece {
	parts := []piece{text(`"true`), optional(text("; record")), optional(text("; printenv | variables shell"))}
	tables := [][]option{stepOptions}
	if g.partition.gpus > 0 {
		tables = append(tables, stepGPUOptions)
	}
	for i := range oneOf(g.dice, 0, 1, 1, 2) {
		parts = append(parts, g.step(i, g.pick(g.IntN(4), tables...)))
	}
	return join(append(parts, text(`"`))...)
}

// step gives up after a while, since Slurm lets a step wait for what its job will never have.
func (g generator) step(i int, options piece) piece {
	return optional(text("; srun -I2"), options, text(fmt.Sprintf(" -l printenv | variables step%d", i)))
}

func (g generator) salloc() piece {
	return join(text("salloc -Q -I"), g.request(5), text(" sh -c "), g.inside(), text("\n"))
}

func (g generator) srun() piece {
	return join(text("srun -I"), g.request(5), text(" -l printenv | variables step\n"))
}

func (g generator) sbatch() piece {
	return join(text("job=$(submit -o out -e err"), g.request(5), text(" --wrap "), g.inside(),
		text(") && settle $job 'COMPLETED|FAILED' && if [ -e out ]; then cat out; cat err >&2; fi\n"))
}

const listing = `squeue -h -j $job -o 'nodes=%D cpus=%C memory=%m per-node=%c limit=%l features=%f gres=%b shape=%z' | ` +
	`tr ' ' '\n' | facts -v label=squeue`

// held shows a job that waits, perhaps after updates.
func (g generator) held() piece {
	parts := []piece{text("job=$(held"), g.request(4), text(") || exit 0\n")}
	for range oneOf(g.dice, 0, 1, 1, 2) {
		parts = append(parts, optional(text("scontrol update job $job"), g.pick(1, updates).required(), text("\n")))
	}
	return join(append(parts, optional(text("record $job\n")), optional(text(listing+"\n")))...)
}

// required makes all the parts of a piece stay.
func (p piece) required() piece { return text(p.String()) }

func (g generator) hetjob() piece {
	group := oneOf(g.dice, "0", "1", "0,1")
	// Each part has nodes of its own, so that no choice among nodes decides the outcome.
	first, second := g, g
	first.partition.nodes, second.partition.nodes = g.partition.nodes[:1], g.partition.nodes[1:]
	// Slurm starts such a job only in its backfill pass, and so never under --immediate.
	return join(text("timeout 6 salloc -Q"), first.request(2), text(" -x"+strings.Join(second.partition.nodes, ",")+" :"),
		second.request(2), text(" -x"+first.partition.nodes[0]+` sh -c "true`),
		optional(text("; record")), optional(text("; printenv | variables shell")),
		g.step(0, text(" --het-group="+group)), text("\"\n"))
}

// occupy submits a job that goes on running, and prints why it waits or what it holds.
func occupy(label string, options ...piece) piece {
	return optional(text("job=$(submit"), join(options...), text(" --wrap 'exec sleep 60') && settle $job RUNNING && "+
		`squeue -h -j $job -t running -o 'nodes=%D cpus=%C limit=%l' | tr ' ' '\n' | facts -v label=`+label+"\n"))
}

// crowd submits jobs that all need the same node.
func (g generator) crowd() piece {
	var jobs []piece
	for i := range 2 + g.IntN(2) {
		jobs = append(jobs, occupy(fmt.Sprint("job", i), g.request(2), text(" -N1 -w"+g.partition.nodes[0])))
	}
	return join(jobs...)
}

func (g generator) limits() piece {
	setUp, use := join(text("account a1 && admin modify account a1 set Fairshare=2"), g.pick(1+g.IntN(2), sharedLimits)), " -Aa1"
	if g.percent(60) {
		setUp = join(text("qos q1 && admin modify qos q1 set Priority=1"), g.pick(1+g.IntN(3), sharedLimits, qosLimits))
		use = " -qq1"
	}
	parts := []piece{setUp, text("\n")}
	for i := range 1 + g.IntN(2) {
		parts = append(parts, occupy(fmt.Sprint("job", i), text(use), g.request(2)))
	}
	return join(parts...)
}

func (g generator) reservation() piece {
	return join(
		text("scontrol create reservation ReservationName=r1 Users=root Duration=30 StartTime="+
			oneOf(g.dice, "now", "now", "now+15minutes")+" "+
			g.fill(oneOf(g.dice, "Nodes={list}", "Nodes={list}", "NodeCnt={two}", "CoreCnt={few}"))),
		g.pick(g.IntN(3), reservationOptions), text(" || exit 0\n"),
		optional(text("scontrol update ReservationName=r1 "+
			g.fill(oneOf(g.dice, "Duration={minutes}", "Nodes={list}", "Flags+=MAINT", "Users+=daemon", "NodeCnt={two}"))+"\n")),
		optional(text(`scontrol -o show reservation r1 | tr ' ' '\n' | facts -v label=reservation`+"\n")),
		occupy("job", text(oneOf(g.dice, " --reservation=r1", " --reservation=r1", "")), g.request(2)))
}

func (g generator) accounts() piece {
	parts := []piece{text("admin add qos q1; admin add account a1; admin add account a2 parent=a1; " +
		"admin add user daemon account=a2\n")}
	for range 1 + g.IntN(3) {
		edit := text(oneOf(g.dice, "add user daemon account=a1", "add account a3 parent=a2",
			"add user daemon account=a1 partition=cpu", "modify account a1 set", "modify account a2 set",
			"modify user daemon set", "modify user daemon where account=a2 set"))
		edit = join(edit, g.pick(1, sharedLimits, accountSettings).required(), g.pick(g.IntN(2), sharedLimits, accountSettings))
		if g.percent(20) {
			edit = text(oneOf(g.dice, "delete account a2", "delete user daemon account=a2", "delete qos q1",
				"modify account a2 set parent=root", "modify user daemon set DefaultAccount=a1"))
		}
		parts = append(parts, optional(text("admin "), edit, text("\n")))
	}
	return join(append(parts, text("sacctmgr -nP show assoc format=Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,"+
		"GrpSubmit,GrpTRESRunMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,"+
		"MaxJobsAccrue,QOS,DefaultQOS,ParentName\n"))...)
}

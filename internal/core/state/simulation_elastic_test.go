package state_test

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/power"
)

// The simulation's nodes that come and go, and the promise that power saving takes no node from under a job.

var powerEvents = []func(*world){
	(*world).savePower, (*world).tendPower, (*world).tendPower, duringAPass((*world).tendPower), (*world).askForPower,
}

func (w *world) savePower() {
	cfg := proto.CloneOf(w.Config())
	cfg.Power = &api.PowerPolicy{
		SuspendProgram: "/suspend", ResumeProgram: "/resume",
		Times: &api.PowerTimes{SuspendTime: pick[int64](w, 1, 30), SuspendTimeout: 1, ResumeTimeout: pick[int64](w, 10, 100)},
	}
	w.request(configureCommand(cfg), nil)
}

// tendPower does what is due. A host that is powered down forgets everything, and it is left to chance whether one comes up.
func (w *world) tendPower() {
	w.passTime(pick[int64](w, 1, 2, 20))
	var done power.Due
	outlook := admit.PowerOutlook{Policy: power.NewPolicy(w.ConfigWithDynamicNodes())}
	w.do(fromCluster(func() *admit.Request { return admit.TendPower(outlook, &done) }))
	for _, k := range w.keepers {
		if !slices.Contains(done.Suspend, k.name) {
			continue
		}
		if jobs := w.Ledger().JobsOn(k.name); jobs > 0 {
			w.t.Fatalf("%s was powered down under %d jobs", k.name, jobs)
		}
		w.disconnect(k)
		k.incarnation++
		clear(k.live)
		clear(k.unreported)
	}
}

func (w *world) askForPower() {
	w.updateNode(pick(w, w.keepers...).name, pick(w, api.NodeAction_NODE_POWER_UP, api.NodeAction_NODE_POWER_DOWN,
		api.NodeAction_NODE_POWER_DOWN_ASAP, api.NodeAction_NODE_POWER_DOWN_FORCE))
}

func (w *world) endPowerSaving() {
	if cfg := proto.CloneOf(w.Config()); cfg.Power != nil {
		cfg.Power = nil
		w.must(configureCommand(cfg))
	}
}

const dynamicNode = "d0"

func (w *world) hasHadDynamicNode() bool {
	return slices.ContainsFunc(w.keepers, func(k *keeper) bool { return k.name == dynamicNode })
}

func (w *world) createNode() {
	spec := w.ampleConfig().Nodes[0]
	spec.Name = dynamicNode
	w.do(simple(root, func(by admit.Actor) *admit.Request {
		return admit.CreateNodes(admit.NewCall(by, "create", spec), []*api.NodeSpec{proto.CloneOf(spec)})
	}))
	if !w.hasHadDynamicNode() {
		w.addKeeper(dynamicNode)
	}
}

func (w *world) deleteNode() {
	w.do(simple(root, func(by admit.Actor) *admit.Request {
		return admit.DeleteNodes(admit.NewCall(by, "delete", &api.ChangeRequest{}), dynamicNode)
	}))
}

// restoreDynamicNode brings back what some job may have been admitted for.
func (w *world) restoreDynamicNode() {
	if w.hasHadDynamicNode() {
		w.createNode()
	}
}

package account_test

import (
	"fmt"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	. "github.com/sluice-hpc/sluice/internal/core/account/accounttest"
)

// Two parts each want 2 CPUs, 1G and a GPU on a node of their own, for ten minutes.
func TestPartsAreSummed(t *testing.T) {
	for _, c := range []struct{ record, tight, enough, reason string }{
		{"account a", "GrpTRES=cpu=3", "GrpTRES=cpu=4", "AssocGrpCpuLimit"},
		{"account a", "GrpTRES=node=1", "GrpTRES=node=2", "AssocGrpNodeLimit"},
		{"account root", "GrpTRES=mem=2047", "GrpTRES=mem=2G", "AssocGrpMemLimit"},
		{"user u", "GrpTRES=gres/gpu=1", "GrpTRES=gres/gpu=2", "AssocGrpGRES"},
		{"account a", "GrpJobs=1", "GrpJobs=2", "AssocGrpJobsLimit"},
		{"user u", "MaxJobs=1", "MaxJobs=2", "AssocMaxJobsLimit"},
		{"account a", "GrpWall=19", "GrpWall=20", "AssocGrpWallLimit"},
		{"account a", "GrpTRESMins=cpu=39", "GrpTRESMins=cpu=40", "AssocGrpCPUMinutesLimit"},
		{"account a", "GrpTRESRunMins=cpu=39", "GrpTRESRunMins=cpu=40", "AssocGrpCPURunMinutesLimit"},
		{"qos normal", "GrpTRES=cpu=3", "GrpTRES=cpu=4", "QOSGrpCpuLimit"},
		{"qos normal", "MaxTRESPU=cpu=3", "MaxTRESPU=cpu=4", "QOSMaxCpuPerUserLimit"},
		{"qos normal", "MaxTRESPA=cpu=3", "MaxTRESPA=cpu=4", "MaxCpuPerAccount"},
		{"qos normal", "MaxJobsPA=1", "MaxJobsPA=2", "MaxJobsPerAccount"},
		{"qos normal", "MaxTRESRunMinsPU=cpu=39", "MaxTRESRunMinsPU=cpu=40", "MaxTRESRunMinsPerUser"},
		{"qos normal", "MaxTRESRunMinsPA=cpu=39", "MaxTRESRunMinsPA=cpu=40", "MaxTRESRunMinsPerAccount"},
	} {
		for setting, want := range map[string]string{c.tight: c.reason, c.enough: ""} {
			t.Run(c.record+" "+setting, func(t *testing.T) {
				b := NewBook(t, "add account a; add user u account=a; modify qos normal set flags=DenyOnLimit")
				Change(t, b, "modify "+c.record+" set "+setting)
				j := Waiting("u", "a", 2)
				j.Resources.MemoryBasis, j.Resources.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, 1024
				j.Resources.Gres = []*api.GresRequest{{Name: "gpu", Count: 1}}
				_, err := b.NewAdmissions().AdmitParts([]*api.Job{j, j})
				Contains(t, Explain(err), want)

				var parts []account.Part
				for _, node := range []string{"n1", "n2"} {
					allocation := Started(j, node, 1).Allocation
					parts = append(parts, account.Part{Job: j, Partition: "p", Allocation: allocation, TimeLimit: j.TimeLimit})
				}
				var reason string
				if block := b.NewPass(1).CheckParts(parts); block != nil {
					reason = block.Reason
				}
				Contains(t, reason, want)
			})
		}
	}
}

func TestPartsAreAddedToPlannedStarts(t *testing.T) {
	b, j := NewBook(t, "add account a GrpCPUs=5; add user u account=a"), Started(Waiting("u", "a", 2), "n", 1)
	part, p := account.Part{Job: j, Partition: "p", Allocation: j.Allocation, TimeLimit: j.TimeLimit}, b.NewPass(1)
	if block := p.CheckParts([]account.Part{part, part}); block != nil {
		t.Fatal(block)
	}
	p.Start(j, j.Allocation, j.TimeLimit)
	Contains(t, fmt.Sprint(p.CheckParts([]account.Part{part, part})), "cpu=4 is taken and the job needs cpu=2")
}

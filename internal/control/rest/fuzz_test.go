package rest

import (
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func FuzzScript(f *testing.F) {
	f.Add("\ufeff#!/bin/sh\r\n#SBATCH -n2 --mem=1G --container-mounts=/a:/b:ro\r\n#SBATCH hetjob\r\n#SBATCH --gpus=0.25\r\n")
	f.Add("#!/bin/sh\n#BSUB -n 4 -W 1:30 -M 100 -R 'span[ptile=2] rusage[mem=4]' -J a[1-3]\n#SBATCH --export-file=/a")
	f.Fuzz(func(t *testing.T, script string) {
		submission := &api.SubmitRequest{Jobs: []*api.JobSpec{{Script: []byte(script), Resources: &api.Resources{Tasks: 3}}}}
		if _, err := complete(t.Context(), submission); err == nil && submission.Jobs[0].Resources.Tasks != 3 {
			t.Errorf("the script overrules the request: %v", submission.Jobs[0])
		}
	})
}

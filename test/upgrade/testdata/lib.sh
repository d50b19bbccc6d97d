# What the upgrade tests type. Every job adds its name and id to the file ran as it starts.
me=$(id -un)
note='echo $SLURM_JOB_NAME${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID} $SLURM_JOB_ID >>ran'
block='until [ -e go ]; do sleep 0.05; done'

submit() { sbatch --parsable -J "$1" -o "$1.out" "${@:2}"; }
id_of() { squeue -h -n "$1" -o %F | sort -u; }
refused() { if "$@"; then echo "not refused: $*" >&2; exit 1; fi; }

# call posts a request to the JSON API under an idempotency key.
call() {
	export "$(scontrol token)"
	curl -sS --cacert <(sluice api --certificate) -H @<(echo "Authorization: Bearer $SLURM_JWT") \
		-H "Idempotency-Key: $2" --json "$3" "$(sluice api)/sluice.v1.Sluice/$1" | jq -c '.ids // .'
}
keyed() {
	call Submit "$1" "$(jq -n --arg name "$1" --arg note "$note" --arg dir "$PWD" --argjson resources "${2-null}" \
		'{jobs: [{name: $name, script: "#!/bin/sh\n\($note)", hold: true, resources: $resources, program: {workDir: $dir}}]}')"
}

# early makes the state that a snapshot will hold.
early() {
	sacctmgr -iQ add qos q1,q2
	sacctmgr -iQ add account lab,tight
	sacctmgr -iQ add user "$me" account=lab,tight
	submit early-done -W -A lab --wrap "$note; srun true"
	submit early-running -w n1 --wrap "$note; srun sh -c 'echo before; touch early-up; $block; echo after'; srun echo later"
	KEPT=kept submit early-held -H -L solver --wrap "$note; [ \$KEPT = kept ]"
	keyed early-keyed
	for gpus in "--gpus=2" "-n2 --gpus-per-task=1" "-n4 --ntasks-per-gpu=2" "--gres=gpu:2 --mem-per-gpu=50M"; do
		submit two-gpus -H -p gpu $gpus --wrap "$note; [ \$SLURM_GPUS_ON_NODE = 2 ]"
	done
}

# late makes the state that is only in the log, after a crash. Today's rules would refuse much of it, or read it otherwise.
late() {
	submit late-failed -W -a 1-2 --wrap "$note; exit 3" || true
	refused submit too-large --mem=99G --wrap "$note"
	scancel "$(submit cancelled -H --wrap "$note")"
	refused submit no-partition -p none --wrap "$note"
	submit late-array -a 1-3%1 -d "afterok:$(id_of early-running)" --wrap "$note"
	refused submit no-dependency -d afterok:999 --wrap "$note"
	keyed late-keyed
	scontrol update jobid="$(id_of early-held)" timelimit=77 comment=updated
	scontrol update partitionname=gpu maxtime=500
	scontrol update nodename=n4 state=drain reason=fan
	scontrol create reservationname=future starttime=2091-01-01 duration=60 nodes=n4 users="$me"

	# 0.1.0 lets an update leave a job with memory for each GPU, and no GPU.
	scontrol update jobid="$(submit no-memory -H -p gpu --gres=gpu:1 --mem-per-gpu=50M --wrap "$note")" gres=none
	# It takes 3 GPUs at 2 a node through the API.
	keyed odd-gpus '{"gres": [{"name": "gpu", "count": 2}, {"name": "gpu", "count": 3, "basis": "GRES_PER_JOB"}]}'
	# It adds up two options that describe the same GPUs. So it refuses the first job, and gives the second all four.
	refused submit eight-gpus -p gpu -n4 --ntasks-per-node=4 --gres=gpu:4 --gpus-per-task=1 --wrap "$note"
	submit four-gpus -p gpu -N1 -n2 --gres=gpu:2 --gpus-per-task=1 --wrap "$note; touch gpus-up; $block"
	until [ -e gpus-up ]; do sleep 0.05; done
	submit fifth-gpu -p gpu --gres=gpu:1 --wrap "$note; [ -e go ]"
	# It tests each part of a heterogeneous job alone against a limit.
	sacctmgr -iQ modify account tight set GrpTRES=cpu=3
	submit over-limit -A tight -n2 : -A tight -n2 --wrap "$note; touch parts-up; $block"
	# Its second qos=+ undoes the first.
	sacctmgr -iQ modify user "$me" where account=lab set qos=+q1
	sacctmgr -iQ modify user "$me" where account=lab set qos=+q2
	refused submit lost-qos -A lab -q q1 --wrap "$note"
	submit late-held -H -A lab -q q2 --wrap "$note"
}

# questions prints what the cluster holds, leaving out what changes with time.
questions() {
	squeue -h -S i -o '%i|%A|%j|%T|%P|%a|%q|%l|%W|%k|%E|%N|%V'
	sacct -a -nP -S 2020-01-01 -E 2099-01-01 -s CD,F,CA -o jobid,jobname,account,qos,state,exitcode,alloctres,nodelist,start,end
	sacct -a -nXP -S 2020-01-01 -E 2099-01-01 -s R -o jobid,alloctres,start
	sacct -a -B -j 1
	scontrol write batch_script "$(id_of late-held)" -
	sacctmgr -nP show assoc format=account,user,grptres,qos
	sacctmgr -nP show qos format=name,id
	sacctmgr -nP show event format=nodename,timestart,reason
	sinfo -h -N -O nodelist,cpusstate,gresused:30,reason
	sinfo -h -o '%P %l'
	scontrol -o show reservation | cut -d' ' -f1-5
}

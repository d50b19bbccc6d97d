function slurm_job_submit(job_desc, part_list, submit_uid)
	if job_desc.gres and not job_desc.partition then
		job_desc.partition = "gpu"
		slurm.log_user("your job goes to the partition gpu")
	end
	if job_desc.time_limit == slurm.NO_VAL then
		slurm.log_user("give a time limit with --time")
		return slurm.ESLURM_INVALID_TIME_LIMIT
	end
	return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
	return slurm.SUCCESS
end

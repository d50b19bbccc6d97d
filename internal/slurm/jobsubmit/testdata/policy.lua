-- A policy of the usual kinds, about 100 lines long, for the benchmark.
local most_minutes = { debug = 30, cpu = 2880, gpu = 1440, bigmem = 4320 }
local cpus_per_gpu, big_memory = 8, 256000

local function split(list)
	local items = {}
	for item in (list or ""):gmatch("[^,]+") do
		items[#items + 1] = item
	end
	return items
end

local function given(value, unset)
	return value ~= unset and value or nil
end

local function count_gpus(job)
	local count = 0
	for _, list in pairs({ job.tres_per_job, job.tres_per_node, job.tres_per_socket, job.tres_per_task }) do
		for _, item in ipairs(split(list)) do
			if item:find("gpu", 1, true) then
				count = count + (tonumber(item:match("[:=](%d+)$")) or 1)
			end
		end
	end
	return count
end

local function choose_partition(job, gpus)
	if gpus > 0 then
		return "gpu"
	elseif (job.min_mem_per_node or 0) > big_memory then
		return "bigmem"
	elseif not job.script then
		return "debug"
	end
	return "cpu"
end

local function check_time(job, partitions)
	for _, name in ipairs(split(job.partition)) do
		if not partitions[name] then
			slurm.log_user("you may not use the partition %s", name)
			return slurm.ESLURM_INVALID_PARTITION_NAME
		end
		local most = math.min(most_minutes[name] or math.huge, partitions[name].max_time)
		if not given(job.time_limit, slurm.NO_VAL) then
			job.time_limit = most
		elseif job.time_limit > most then
			slurm.log_user("%s allows %d minutes", name, most)
			return slurm.ESLURM_INVALID_TIME_LIMIT
		end
	end
end

local function check_gpus(job, gpus)
	local cpus = (given(job.num_tasks, slurm.NO_VAL) or 1) * (given(job.cpus_per_task, slurm.NO_VAL16) or 1)
	if gpus > 0 and cpus > gpus * cpus_per_gpu then
		slurm.log_user("ask for at most %d CPUs for each GPU", cpus_per_gpu)
		return slurm.ESLURM_INVALID_GRES
	elseif gpus == 0 and job.partition == "gpu" then
		slurm.log_user("jobs in gpu must ask for a GPU")
		return slurm.ESLURM_INVALID_GRES
	end
end

local function add_licenses(job)
	if job.work_dir:find("^/scratch/") and not (job.licenses or ""):find("scratch") then
		local licenses = split(job.licenses)
		licenses[#licenses + 1] = "scratch"
		job.licenses = table.concat(licenses, ",")
	end
end

function slurm_job_submit(job, partitions, uid)
	local gpus, account = count_gpus(job), job.account or job.default_account
	slurm.log_info("%s (%d) submits %s under %s", job.user_name, uid, job.name, account)
	job.partition = job.partition or choose_partition(job, gpus)
	local refusal = check_time(job, partitions) or check_gpus(job, gpus)
	if refusal then
		return refusal
	end
	if job.script and job.script:find("conda install", 1, true) then
		slurm.log_user("install packages before the job, not in it")
	end
	if not job.min_mem_per_node and not job.min_mem_per_cpu then
		job.min_mem_per_cpu = 2000
	end
	add_licenses(job)
	job.qos = job.qos or account .. "-normal"
	job.admin_comment = "from " .. (job.environment.SSH_CLIENT or "the console")
	slurm.log_user("your job goes to %s", job.partition)
	return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
	if uid ~= 0 and job.partition and job.partition ~= record.partition then
		return slurm.ESLURM_ACCESS_DENIED
	end
	return slurm.SUCCESS
end

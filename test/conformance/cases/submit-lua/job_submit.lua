-- Runs a job's comment as Lua, so that each case shows the rule that it tries. It runs under Lua 5.1 too, for recording.
local function text(value)
	return type(value) == "number" and string.format("%.0f", value) or tostring(value)
end

-- show tells the user some fields of job_desc, or of another table.
function show(names, of)
	local pairs = {}
	for name in names:gmatch("%S+") do
		pairs[#pairs + 1] = name .. "=" .. text((of or job)[name])
	end
	slurm.log_user("%s", table.concat(pairs, " "))
end

local function obey(rule)
	return assert((loadstring or load)(rule or "", "=rule"))() or slurm.SUCCESS
end

function slurm_job_submit(job_desc, part_list, submit_uid)
	job, parts, uid = job_desc, part_list, submit_uid
	return obey(job_desc.comment)
end

-- A hold has no comment, so its rule is the job's extra.
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
	job, record, parts, uid = job_desc, job_rec, part_list, modify_uid
	return obey(job_desc.comment or job_rec.extra)
end

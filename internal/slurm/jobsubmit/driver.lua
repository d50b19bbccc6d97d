-- Loads a site's job_submit.lua, and calls it for each request that interpreter.go sends.
-- The script shares our globals and may replace any, so what we need of them is taken first.
local error, ipairs, load, next, pcall, rawget, setmetatable = error, ipairs, load, next, pcall, rawget, setmetatable
local tonumber, tostring, type, format, find, exit = tonumber, tostring, type, string.format, string.find, os.exit
local globals, tointeger = _G, math.tointeger

local input, output = assert(io.open("/proc/self/fd/3", "rb")), assert(io.open("/proc/self/fd/4", "wb"))
io.stdout:setvbuf("line")

local function send(verb, first, second)
	first, second = first or "", second or ""
	output:write(verb, " ", #first, " ", #second, "\n", first, second)
end

local function receive()
	output:flush()
	local size = tonumber(input:read("*l") or "")
	if not size then
		exit(0)
	end
	return load("return " .. input:read(size), "=request", "t", {})()
end

local function ask(question, name)
	send("ask", question, tostring(name or ""))
	return receive()
end

local setup = receive()
local kinds = setup.kinds

-- Each line is sent at once, as the last ones say most about a script that hangs.
local function logger(level)
	return function(...)
		send("log", level, format(...))
		output:flush()
	end
end

local function job_record(record)
	return record and setmetatable(record, {
		__index = function(_, name)
			return name == "script" and ask("script", record.job_id) or nil
		end,
	})
end

-- A job of a listing gets the rest of its fields when one that it lacks is read.
local brief = {
	__index = function(record, name)
		for field, value in next, ask("job", record.job_id) or {} do
			record[field] = value
		end
		return job_record(record)[name]
	end,
}

-- The queue can have a million jobs, so it is fetched only as far as a script looks.
local jobs = setmetatable({}, {
	__index = function(_, id)
		return job_record(ask("job", id))
	end,
	__pairs = function()
		local page, i, last = {}, 0, 0
		return function()
			if i == #page then
				page, i = ask("jobs after", last) or {}, 0
			end
			i = i + 1
			if page[i] then
				last = page[i].job_id
				return tostring(last), setmetatable(page[i], brief)
			end
		end
	end,
})

slurm = setmetatable(setup.constants, {
	__index = function(_, name)
		if name == "reservations" then
			return ask("reservations") or {}
		elseif type(name) == "string" and find(name, "^ESLURM") then
			return -1 -- nil would let the job pass
		end
	end,
})
slurm.jobs = jobs
slurm.log_error, slurm.log_info, slurm.log_verbose = logger("error"), logger("0"), logger("1")
slurm.log_debug, slurm.log_debug2, slurm.log_debug3, slurm.log_debug4 = logger("2"), logger("3"), logger("4"), logger("5")
function slurm.log(level, line) logger(tostring(level))("%s", line) end
function slurm.error(line) logger("error")("%s", line) end
function slurm.user_msg(message) send("tell", tostring(message)) end
function slurm.log_user(...) send("tell", format(...)) end
function slurm.time_str2mins(text) return ask("minutes", text) end
function slurm.get_qos_priority(name) return ask("qos priority", name) end

local synonyms = { gres = "tres_per_node", ntasks_per_gpu = "ntasks_per_tres", pack_job_offset = "het_job_offset" }

-- Slurm has one number for memory, which a script sees under three names.
local function follow_memory(values, name, value)
	local per_cpu = name == "min_mem_per_cpu" and value or name == "pn_min_memory" and value >= 2^63 and value - 2^63
	values.min_mem_per_cpu, values.min_mem_per_node, values.pn_min_memory = nil, nil, 2^64
	if value < 2^64 and per_cpu then
		values.min_mem_per_cpu, values.pn_min_memory = tointeger(per_cpu) or per_cpu, 2^63 + per_cpu
	elseif value < 2^64 then
		values.min_mem_per_node, values.pn_min_memory = value, value
	end
end

-- convert is as strict as Slurm is: text and numbers stand for each other, and nothing else does.
local function convert(name, value, kind)
	if kind == "number" and tonumber(value) then
		value = tonumber(value) // 1
		return tointeger(value) or value
	elseif kind == "string" and (type(value) == "string" or type(value) == "number") then
		return tostring(value)
	elseif kind then
		error(format("job_desc.%s takes a %s, not %s", name, kind, tostring(value)), 3)
	end
	return value
end

-- job_description returns job_desc, and a function that sends what has been assigned to it.
local function job_description(values)
	local assigned, variables, fetched = {}, {}, {}
	setmetatable(values, { __index = kinds.absent })
	values.environment = setmetatable({}, {
		__index = function(_, name)
			return variables[name] or ask("variable", name)
		end,
		__newindex = function(_, name, value)
			variables[tostring(name)] = convert("environment", value, "string")
		end,
	})
	local function get(_, name)
		name = synonyms[name] or name
		if kinds.on_demand[name] and not fetched[name] then
			fetched[name], values[name] = true, ask("field", name)
		end
		return values[name]
	end
	local function set(_, name, value)
		name = synonyms[name] or name
		value = convert(name, value, kinds.of[name])
		if name == "tres_per_node" and value ~= "" then
			value = ("," .. value):gsub(",gres[/:]", ","):gsub(",", ",gres/"):sub(2)
		end
		if get(nil, name) == value then
			return
		end
		values[name] = value
		if name == "min_mem_per_cpu" or name == "min_mem_per_node" or name == "pn_min_memory" then
			follow_memory(values, name, value)
		end
		-- Only the last value counts, but the order matters where two fields say one thing.
		assigned[#assigned + 1] = { name = tostring(name), value = value }
		assigned[tostring(name)] = #assigned
	end
	local function report()
		for i, each in ipairs(assigned) do
			if assigned[each.name] == i then
				local value = each.value
				send("set", each.name, type(value) == "number" and format("%.0f", value) or tostring(value))
			end
		end
		for name, value in next, variables do
			send("export", name, value)
		end
	end
	return setmetatable({}, { __index = get, __newindex = set }), report
end

local partitions = {}

local function keep_partitions(records)
	partitions = {}
	for name, record in next, records do
		partitions[name] = {
			__index = function(_, field)
				return field == "total_cpus" and (record.nodes and ask("cpus", record.nodes) or 0) or record[field]
			end,
		}
	end
end

local function call(request)
	if request.partitions then
		keep_partitions(request.partitions)
	end
	local part_list = {}
	for name, meta in next, partitions do
		part_list[name] = not request.closed[name] and setmetatable({}, meta) or nil
	end
	local job_desc, report = job_description(request.job)
	local code
	if request.record then
		code = globals.slurm_job_modify(job_desc, job_record(request.record), part_list, request.uid)
	else
		code = globals.slurm_job_submit(job_desc, part_list, request.uid)
	end
	report()
	return tonumber(code)
end

local function load_script()
	-- Under --emulate the script is not in the site's folder, and its modules are beside it.
	if setup.folder then
		package.path = package.path .. ";" .. setup.folder .. "/?.lua"
	end
	-- As for a file, a byte order mark and a first line of #! are passed over.
	local chunk, mistake = load((setup.text:gsub("^\239\187\191", ""):gsub("^#[^\n]*", "")), "@" .. setup.path, "t")
	if not chunk then
		error(mistake, 0)
	end
	chunk()
	for _, name in ipairs({ "slurm_job_submit", "slurm_job_modify" }) do
		if type(rawget(globals, name)) ~= "function" then
			error(setup.path .. " has no function " .. name, 0)
		end
	end
end

local function finish(returned, result)
	if returned then
		send("done", tostring(result or ""))
	else
		send("failed", tostring(result) ~= "" and tostring(result) or "job_submit.lua raised an empty error")
	end
end

finish(pcall(load_script))
while true do
	finish(pcall(call, receive()))
end

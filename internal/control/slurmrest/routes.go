package slurmrest

import (
	"slices"
	"strings"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// route is one operation.
type route struct {
	// pattern is the method and the path without its version, and id the name that generated clients know it by.
	pattern, id, summary string
	serve                func(*call) (document, error)
	query, body          []field
	// sample is a reply, from which its schema is taken.
	sample func() document
	// members are the key of the reply's list and those of its times, which a refusal has too, as the schema requires them.
	members string
	// latest marks an operation that slurmjson.FormerParser does not have.
	latest bool
}

var routes = sync.OnceValue(func() []*route { return slices.Concat(queueRoutes(), clusterRoutes(), databaseRoutes()) })

func op(pattern, id, summary string, serve func(*call) (document, error)) *route {
	return &route{pattern: pattern, id: id, summary: summary, serve: serve, sample: func() document { return document{} }}
}

func (r *route) asks(query ...field) *route { r.query = query; return r }

// takes gives the members of the body. It may be a reply that is sent back.
func (r *route) takes(body ...field) *route {
	r.body = body
	for _, path := range []string{"meta", "errors", "warnings"} {
		r.body = append(r.body, field{path: path, kind: derived})
	}
	return r
}

func (r *route) gives(members string, sample func() document) *route {
	r.members, r.sample = members, sample
	return r
}

func (r *route) onlyLatest() *route { r.latest = true; return r }

// listingQuery is taken by the listings of the controller. They are whole whatever the update_time, which is never wrong.
func listingQuery() []field { return []field{{path: "update_time", kind: moment}, {path: "flags"}} }

func each(key string, fields []field) field { return field{path: key, kind: records, fields: fields} }

//nolint:lll // a table
func queueRoutes() []*route {
	const listed = "jobs last_backfill last_update"
	switches := []field{{path: "Incomplete", kind: boolean}, {path: "Hold", kind: boolean}, {path: "SpecialExit", kind: boolean}}
	return []*route{
		op("POST /slurm/job/submit", "post_job_submit", "Submit a batch job", (*call).submitJob).
			takes(field{path: "script"}, field{path: "job", kind: record, fields: submitFields()}, each("jobs", submitFields())).gives("", func() document { return submitted(1) }),
		op("GET /slurm/jobs/", "get_jobs", "List the queue", (*call).getJobs).asks(listingQuery()...).gives(listed, sampleJobs),
		op("GET /slurm/jobs/state/", "get_jobs_state", "List the states of jobs", (*call).getJobStates).asks(field{path: "job_id"}).gives("jobs", sampleStates),
		op("GET /slurm/job/{job_id}", "get_job", "Get a job", (*call).getJobs).asks(listingQuery()...).gives(listed, sampleJobs),
		op("POST /slurm/job/{job_id}", "post_job", "Change, hold or release a job", (*call).updateJob).takes(updateFields()...).gives("results", sampleOutcomes("results")),
		op("DELETE /slurm/job/{job_id}", "delete_job", "Cancel or signal a job", (*call).killJob).asks(signalFields()...).gives("status", sampleKilled),
		op("DELETE /slurm/jobs/", "delete_jobs", "Cancel or signal the jobs that match", (*call).killJobs).takes(killFields()...).gives("status", sampleKilled),
		op("GET /slurm/job/{job_id}/requeue", "get_job_requeue", "Requeue a job", (*call).requeueJob).asks(switches...).gives("status", sampleOutcomes("status")).onlyLatest(),
		op("POST /slurm/jobs/requeue", "post_jobs_requeue", "Requeue jobs", (*call).requeueJobs).
			takes(field{path: "jobs", kind: list}, field{path: "flags", kind: list}).gives("status", sampleRequeued).onlyLatest(),
	}
}

//nolint:lll // a table
func clusterRoutes() []*route {
	const nodes, partitions, reservations = "nodes last_update", "partitions last_update", "reservations last_update"
	query := listingQuery()
	return []*route{
		op("GET /slurm/ping/", "get_ping", "See whether the cluster has a leader", (*call).ping).gives("pings", samplePing),
		op("GET /slurm/diag/", "get_diag", "Get the scheduler's statistics", (*call).getDiagnostics).gives("statistics", sampleDiagnostics),
		op("GET /slurm/reconfigure/", "get_reconfigure", "Read slurm.conf again", (*call).reconfigure),
		op("GET /slurm/licenses/", "get_licenses", "List licenses", (*call).getLicenses).gives("licenses last_update", sampleLicenses),
		op("GET /slurm/shares", "get_shares", "List fair shares", (*call).getShares).asks(field{path: "accounts"}, field{path: "users"}).gives("shares", sampleShares),

		op("GET /slurm/nodes/", "get_nodes", "List nodes", (*call).getNodes).asks(query...).gives(nodes, sampleOf(nodesOf)),
		op("GET /slurm/node/{node_name}", "get_node", "Get a node", (*call).getNodes).asks(query...).gives(nodes, sampleOf(nodesOf)),
		op("POST /slurm/nodes/", "post_nodes", "Change nodes", (*call).updateNodes).takes(nodeFields()...),
		op("POST /slurm/node/{node_name}", "post_node", "Change a node", (*call).updateNodes).takes(nodeFields()...),

		op("GET /slurm/partitions/", "get_partitions", "List partitions", (*call).getPartitions).asks(query...).gives(partitions, sampleOf(partitionsOf)),
		op("GET /slurm/partition/{partition_name}", "get_partition", "Get a partition", (*call).getPartitions).asks(query...).gives(partitions, sampleOf(partitionsOf)),
		op("POST /slurm/partitions/", "post_partitions", "Create or change partitions", (*call).changePartitions).takes(each("partitions", partitionFields())).onlyLatest(),
		op("DELETE /slurm/partition/{partition_name}", "delete_partition", "Delete a partition", (*call).deletePartition).onlyLatest(),

		op("GET /slurm/reservations/", "get_reservations", "List reservations", (*call).getReservations).asks(query[0]).gives(reservations, sampleOf(reservationsOf)),
		op("GET /slurm/reservation/{reservation_name}", "get_reservation", "Get a reservation", (*call).getReservations).asks(query[0]).gives(reservations, sampleOf(reservationsOf)),
		op("POST /slurm/reservations/", "post_reservations", "Create or change reservations", (*call).changeReservations).
			takes(each("reservations", reservationFields())).gives("reservations", sampleReserved),
		op("POST /slurm/reservation", "post_reservation", "Create or change a reservation", (*call).changeReservation).takes(reservationFields()...).gives("reservations", sampleReserved),
		op("DELETE /slurm/reservation/{reservation_name}", "delete_reservation", "Delete a reservation", (*call).deleteReservation),
	}
}

//nolint:lll // a table
func databaseRoutes() []*route {
	const account, user, association, qos = api.Entity_ACCOUNT, api.Entity_USER, api.Entity_ASSOCIATION, api.Entity_QUALITY_OF_SERVICE
	get := func(path, id, key string, entity api.Entity, query []field) *route {
		return op("GET /slurmdb/"+path, id, "List "+key, listing(entity)).asks(query...).gives(key, sampleAccounts(entity))
	}
	put := func(key string, fields []field, edits func(*call, values) ([]*api.AccountEdit, error)) *route {
		return op("POST /slurmdb/"+key+"/", "post_"+key, "Add or change "+key, putting(key, edits)).takes(each(key, fields))
	}
	add := func(key string, entity api.Entity) *route {
		return op("POST /slurmdb/"+key+"_association/", "post_"+key+"_association", "Add "+key+" with their associations", adding(entity, "added_"+key)).
			takes(additionFields(entity)...).gives("added_"+key, func() document { return slurmjson.ValueOf("added_"+key, "") })
	}
	remove := func(path, id, key string, entity api.Entity) *route {
		return op("DELETE /slurmdb/"+path, id, "Remove "+key, removing(entity, "removed_"+key)).gives("removed_"+key, sampleNames("removed_"+key))
	}
	return []*route{
		op("GET /slurmdb/ping/", "get_ping", "See whether the cluster has a leader", (*call).pingDatabase).gives("pings", sampleDatabasePing),
		op("GET /slurmdb/tres/", "get_tres", "List the tracked resources", (*call).getTres).gives("TRES", func() document { return tresOf(nil) }),
		get("clusters/", "get_clusters", "clusters", api.Entity_CLUSTER, nil),
		get("cluster/{cluster_name}", "get_cluster", "clusters", api.Entity_CLUSTER, nil),

		op("GET /slurmdb/jobs/", "get_jobs", "List jobs, past and present", (*call).getRuns).asks(runQuery()...).gives("jobs", sampleRuns),
		op("GET /slurmdb/job/{job_id}", "get_job", "Get a job, past or present", (*call).getRuns).gives("jobs", sampleRuns),
		op("POST /slurmdb/job/{job_id}", "post_job", "Amend the record of a job", (*call).amendRuns).takes(amendmentFields()...).gives("results", sampleNames("results")),
		op("POST /slurmdb/jobs/", "post_jobs", "Amend the records of jobs", (*call).amendRuns).
			takes(field{path: "job_id_list", kind: list}, field{path: "job_rec", kind: record, fields: amendmentFields()}).gives("results", sampleNames("results")),

		get("accounts/", "get_accounts", "accounts", account, accountQuery()),
		get("account/{account_name}", "get_account", "accounts", account, accountQuery()),
		put("accounts", accountFields(), accountEdits),
		add("accounts", account),
		remove("account/{account_name}", "delete_account", "accounts", account),

		get("users/", "get_users", "users", user, userQuery()),
		get("user/{name}", "get_user", "users", user, userQuery()),
		put("users", userFields(), userEdits),
		add("users", user),
		remove("user/{name}", "delete_user", "users", user),

		get("associations/", "get_associations", "associations", association, associationQuery()),
		get("association/", "get_association", "associations", association, associationQuery()),
		put("associations", associationFields(), associationEdits),
		remove("associations/", "delete_associations", "associations", association).asks(associationConditions()...),
		op("DELETE /slurmdb/association/", "delete_association", "Remove one association", (*call).removeAssociation).
			asks(associationConditions()...).gives("removed_associations", sampleNames("removed_associations")),

		get("qos/", "get_qos", "qos", qos, qosQuery()),
		get("qos/{qos}", "get_single_qos", "qos", qos, qosQuery()),
		put("qos", qosFields(), qosEdits),
		remove("qos/{qos}", "delete_single_qos", "qos", qos),
	}
}

// parts returns the route's method, its root such as "slurm", and the path that follows the version.
func (r *route) parts() (method, root, rest string) {
	method, path, _ := strings.Cut(r.pattern, " /")
	root, rest, _ = strings.Cut(path, "/")
	return method, root, rest
}

func (r *route) plugin() string {
	if _, root, _ := r.parts(); root == "slurmdb" {
		return "slurmdbd"
	}
	return "slurmctld"
}

func (r *route) in(parser string) bool {
	return parser == slurmjson.DataParser || parser == slurmjson.FormerParser && !r.latest
}

// findRoute returns the first route that fits, or nil. A slash at the end of a path makes no difference.
func findRoute(method, path string) (_ *route, parser, operand string) {
	given := strings.SplitN(strings.Trim(path, "/"), "/", 6)
	for _, r := range routes() {
		routeMethod, root, rest := r.parts()
		if method != routeMethod || len(given) < 3 || given[0] != root || !r.in(given[1]) {
			continue
		}
		operand = ""
		if slices.EqualFunc(strings.Split(strings.TrimSuffix(rest, "/"), "/"), given[2:], func(pattern, segment string) bool {
			if pattern[0] == '{' {
				operand = segment
				return segment != ""
			}
			return pattern == segment
		}) {
			return r, given[1], operand
		}
	}
	return nil, slurmjson.DataParser, ""
}

// blank is the reply of an operation that has nothing to give.
func (r *route) blank() document {
	if r == nil || r.members == "" {
		return document{}
	}
	switch keys := strings.Fields(r.members); {
	case keys[0] == "statistics" || keys[0] == "shares":
		return slurmjson.ValueOf(keys[0], object{})
	case strings.HasPrefix(keys[0], "added_"):
		return r.sample()
	default:
		return slurmjson.ListOf(keys[0], slices.Values([]object{}), keys[1:]...)
	}
}

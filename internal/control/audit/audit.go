// Package audit says in words what a call changed, for the audit trail.
//
// A record is made from the request, and never from the answer, which may be a token. Of a job's fields it gives the names, and
// the values of only those that cannot hold a user's own text.
package audit

import (
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

// A record is made while the state's lock is held, and is kept for ever. So it is cut to so many bytes of each text, and names.
const (
	maxText  = 2048
	maxNames = 1000
)

// Describe returns the records of a call of a method that came to a result. There is none for the caller's own jobs.
func Describe(method string, request any, result *storepb.Result, others admit.Owners) []*api.Transaction {
	var list []*api.Transaction
	if change, ok := request.(*api.AccountChange); ok {
		list = describeAccounts(change, result.GetAccounts())
	} else if change, ok := request.(*api.ChangeRequest); ok {
		list = describeChanges(method, change, result)
	} else if t := describeJobs(request); t == nil {
		list = append(list, describeCluster(method, request))
	} else if len(others.Users) > 0 {
		t.Users, t.Accounts = slices.Clone(others.Users), slices.Clone(others.Accounts)
		list = append(list, t)
	}
	for _, t := range list {
		t.Where, t.Info = cut(t.Where), cut(t.Info)
	}
	return list
}

func cut(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "..."
}

var changeVerbs = map[api.ChangeVerb]string{
	api.ChangeVerb_CREATE: "Add", api.ChangeVerb_UPDATE: "Modify", api.ChangeVerb_DELETE: "Remove",
}

func describeChanges(method string, req *api.ChangeRequest, result *storepb.Result) (list []*api.Transaction) {
	names := keyvalue.Names(req, result.GetName())
	for i, change := range keyvalue.Changes(req) {
		var words []string
		for _, s := range change.Settings[:min(len(change.Settings), maxNames)] {
			words = append(words, s.GetKey()+"="+cut(s.GetValue()))
		}
		action := changeVerbs[change.Verb] + " " + strings.TrimPrefix(method, "Change") + "s"
		list = append(list, &api.Transaction{Action: action, Where: names[i], Info: strings.Join(words, " ")})
	}
	return list
}

func describeCluster(method string, request any) *api.Transaction {
	switch req := request.(type) {
	case *api.UpdateNodesRequest:
		return &api.Transaction{Action: "Modify Nodes", Where: req.Nodes, Info: fields(req.ProtoReflect(), "nodes")}
	case *api.GetUserTokenRequest:
		t := &api.Transaction{Action: "Add User Token", Where: req.User, Info: fmt.Sprint("life=", req.Life)}
		if req.User != "" {
			t.Users = []string{req.User}
		}
		return t
	case *api.GetTokenRequest:
		info := fmt.Sprintf("roles=%v life=%d", auth.Roles(req.Roles), req.Life)
		if req.Rejoin {
			info += " rejoin"
		}
		if req.Dynamic {
			info += " dynamic"
		}
		return &api.Transaction{Action: "Add Host Token", Where: req.Hosts, Info: info}
	case *api.TriggerList:
		var words []string
		for _, trigger := range req.Triggers {
			words = append(words, fields(trigger.ProtoReflect()))
		}
		return &api.Transaction{Action: "Add Triggers", Info: strings.Join(words, "; ")}
	case *api.TriggerFilter:
		return &api.Transaction{Action: "Remove Triggers", Where: fields(req.ProtoReflect())}
	case *api.RevokeRequest:
		if req.Token != "" {
			return &api.Transaction{Action: "Remove Host Token", Where: req.Token}
		}
		return &api.Transaction{Action: "Remove Hosts", Where: req.Host}
	case *api.ImportRunsRequest:
		return &api.Transaction{Action: "Import Jobs", Info: fmt.Sprintf("runs=%d", len(req.Runs))}
	case *api.ImportUsageRequest:
		return &api.Transaction{Action: "Import Usage"}
	case *api.ImportJobRequest:
		return &api.Transaction{Action: "Import Waiting Job", Where: fmt.Sprint(req.Id), Info: fmt.Sprint("uid=", req.Uid)}
	case *api.ResolveDependenciesRequest:
		return &api.Transaction{Action: "Import Outcomes"}
	case *api.RotateAuthorityRequest:
		return &api.Transaction{Action: "Rotate Authority"}
	}
	return &api.Transaction{Action: method} // nothing is known of what the request holds, so it is left out
}

// describeJobs returns nil if the request is not about jobs.
func describeJobs(request any) *api.Transaction {
	of := func(action string, filter *api.JobFilter, info string) *api.Transaction {
		return &api.Transaction{Action: action, Where: filterText(filter), Info: info}
	}
	switch req := request.(type) {
	case *api.CancelRequest:
		return of("Cancel Jobs", req.Filter, "")
	case *api.ReleaseRequest:
		return of("Cancel Jobs", &api.JobFilter{Jobs: []*api.JobRef{{Id: req.JobId}}}, "")
	case *api.ControlJobsRequest:
		return of("Control Jobs", req.Filter, strings.ToLower(req.Action.String()))
	case *api.SignalJobsRequest:
		return of("Signal Jobs", req.Filter, fields(req.ProtoReflect(), "filter"))
	case *api.UpdateJobsRequest:
		var words []string
		for _, path := range req.Fields[:min(len(req.Fields), maxNames)] {
			words = append(words, fieldAt(req.Spec.ProtoReflect(), path))
		}
		words = append(words, fields(req.ProtoReflect(), "filter", "spec", "fields"))
		return of("Update Jobs", req.Filter, strings.TrimSpace(strings.Join(words, " ")))
	case *api.ClearCrontabRequest:
		return &api.Transaction{Action: "Remove Crontab", Where: fmt.Sprint("uid=", req.Uid)}
	case *api.AmendRunsRequest:
		return of("Modify Job", req.Filter, fields(req.Amendment.ProtoReflect()))
	}
	return nil
}

func filterText(f *api.JobFilter) string {
	var refs []string
	for _, ref := range f.GetJobs()[:min(len(f.GetJobs()), maxNames)] {
		refs = append(refs, job.RefText(ref))
	}
	return strings.TrimSpace(strings.Join(refs, ",") + " " + fields(f.ProtoReflect(), "jobs"))
}

// ownText has the fields that hold whatever somebody typed, which may be a secret.
var ownText = []protoreflect.Name{"comment", "admin_comment", "extra", "cause", "message", "program", "mail_user", "name"}

// fields writes those that are set in a message, but for some, as name=value.
func fields(m protoreflect.Message, except ...protoreflect.Name) string {
	var words []string
	for all, i := m.Descriptor().Fields(), 0; i < all.Len(); i++ {
		if f := all.Get(i); m.Has(f) && !slices.Contains(except, f.Name()) {
			words = append(words, field(m, f))
		}
	}
	return strings.Join(words, " ")
}

// fieldAt writes the field at a dotted path, or only its name if there is no value to give.
func fieldAt(m protoreflect.Message, path string) string {
	name, rest, nested := strings.Cut(path, ".")
	switch f := m.Descriptor().Fields().ByName(protoreflect.Name(name)); {
	case f == nil, slices.Contains(ownText, f.Name()):
		return path
	case nested && f.Message() != nil && !f.IsList():
		return fieldAt(m.Get(f).Message(), rest)
	default:
		return field(m, f)
	}
}

func field(m protoreflect.Message, f protoreflect.FieldDescriptor) string {
	name := string(f.Name())
	switch {
	case slices.Contains(ownText, f.Name()) || f.IsMap():
		return name
	case !f.IsList():
		return name + "=" + value(f, m.Get(f))
	}
	var items []string
	for list, i := m.Get(f).List(), 0; i < min(list.Len(), maxNames); i++ {
		items = append(items, value(f, list.Get(i)))
	}
	return name + "=" + strings.Join(items, ",")
}

func value(f protoreflect.FieldDescriptor, v protoreflect.Value) string {
	switch {
	case f.Message() != nil:
		return "{" + fields(v.Message()) + "}"
	case f.Enum() != nil && f.Enum().Values().ByNumber(v.Enum()) != nil:
		return string(f.Enum().Values().ByNumber(v.Enum()).Name())
	}
	return cut(v.String())
}

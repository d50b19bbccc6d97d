package jobspec

import (
	"github.com/sluice-hpc/sluice/api"
)

// This file has what the site's submit plugins need. They may set what only an operator can, so a request's rights are checked
// before they see it, and the caller is then Vetted.

// CheckRights refuses a submission that sets what the caller may not.
func CheckRights(req *api.SubmitRequest, by Caller) error {
	for _, spec := range req.Jobs {
		if err := checkRightsToSet(spec, by); err != nil {
			return err
		}
	}
	return nil
}

// Updatable reports whether an update can set the field at a path.
func Updatable(path string) bool {
	_, listed := updatable[path]
	return listed
}

// Values returns those values of an update that it sets. The update has passed CheckUpdate.
func Values(req *api.UpdateJobsRequest) *api.JobSpec {
	given, values := clone(req.Spec), &api.JobSpec{Resources: &api.Resources{}}
	given.Resources = clone(given.Resources)
	for _, path := range req.Fields {
		_ = setField(values, given, path) // the path has been checked
		if path == minNodesField {
			values.Resources.MaxNodes = given.Resources.MaxNodes // withFields says why
		}
	}
	return values
}

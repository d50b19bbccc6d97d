package options

import (
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

// containerOptions are those of NVIDIA's Pyxis, and Slurm's --container.
//
//nolint:lll // a table
func containerOptions() []*option {
	home := func(p *Part) *bool { return &p.container().MountHome }
	root := func(p *Part) *bool { return &p.container().RemapRoot }
	entrypoint := func(p *Part) *bool { return &p.container().Entrypoint }
	writable := func(p *Part) *api.Choice { return &p.container().Writable }
	return []*option{
		opt(all, "--container-image=[REGISTRY#]IMAGE[:TAG]|PATH", "run in a container of this image",
			text(func(p *Part) *string { return &p.container().Image })).in("*_CONTAINER_IMAGE"),
		opt(all, "--container=BUNDLE", "run in the container of an OCI bundle",
			text(func(p *Part) *string { return &p.container().Bundle })).in("*_CONTAINER SRUN_CONTAINER"),
		opt(all, "--container-name=NAME", "keep the container's files under this name, or use those kept", func(p *Part, value string) error {
			// With these, Pyxis joins the namespaces of a running container, or does not. Here only its files are shared.
			p.container().Name = strings.TrimSuffix(strings.TrimSuffix(value, ":exec"), ":no_exec")
			return nil
		}).in("*_CONTAINER_NAME"),
		opt(all, "--container-mounts=SOURCE:TARGET[:FLAGS],...", "the node's files to show in it; FLAGS such as ro+rprivate", addMounts).in("*_CONTAINER_MOUNTS"),
		opt(all, "--container-workdir=PATH", "working directory in it",
			text(func(p *Part) *string { return &p.container().WorkDir })).in("*_CONTAINER_WORKDIR"),
		opt(all, "--container-env=NAME,...", "variables that keep their values, whatever the image sets", func(p *Part, value string) error {
			p.container().Variables = append(p.container().Variables, commaSeparated(value)...)
			return nil
		}).in("*_CONTAINER_ENV"),
		opt(all, "--container-mount-home", "show your home folder in it", flag(home)).in("*_CONTAINER_MOUNT_HOME"),
		opt(all, "--no-container-mount-home", "do not, which is the default", always(false, home)),
		opt(all, "--container-remap-root", "appear to be root in it", flag(root)).in("*_CONTAINER_REMAP_ROOT"),
		opt(all, "--no-container-remap-root", "be yourself, which is the default", always(false, root)),
		opt(all, "--container-entrypoint", "hand the command to the image's entrypoint", flag(entrypoint)).in("*_CONTAINER_ENTRYPOINT"),
		opt(all, "--no-container-entrypoint", "do not, which is the default", always(false, entrypoint)),
		opt(all, "--container-writable", "let its files be changed, which is the default", always(api.Choice_YES, writable)).in("*_CONTAINER_WRITABLE"),
		opt(all, "--container-readonly", "do not", always(api.Choice_NO, writable)).in("*_CONTAINER_READONLY"),
	}
}

func (p *Part) container() *api.Container {
	if p.Spec.Program.Container == nil {
		p.Spec.Program.Container = &api.Container{}
	}
	return p.Spec.Program.Container
}

// commaSeparated leaves out empty items, as recipes often join lists of which one is empty.
func commaSeparated(list string) []string {
	return strings.FieldsFunc(list, func(c rune) bool { return c == ',' })
}

func addMounts(p *Part, value string) error {
	for _, item := range commaSeparated(value) {
		source, rest, hasTarget := strings.Cut(item, ":")
		target, flags, _ := strings.Cut(rest, ":")
		if !hasTarget {
			target = source
		}
		mount := &api.ContainerMount{Source: source, Target: target}
		if flags != "" {
			mount.Flags = strings.Split(flags, "+")
		}
		p.container().Mounts = append(p.container().Mounts, mount)
	}
	return nil
}

// finishContainer checks the container. As in Pyxis, options that only describe one do nothing by themselves: recipes leave
// them in when they run without an image.
func (p *Part) finishContainer() error {
	program := p.Spec.Program
	image, name := p.From("container-image"), p.From("container-name")
	switch {
	case program.Container == nil:
	case max(image, name, p.From("container")) == Unset:
		program.Container = nil
		p.request.Notef("the --container options have no effect without --container-image, --container-name or --container")
	case p.Traffic:
		return failf("--traffic cannot count in a container, which has an MPI library of its own")
	case image == CommandLine && name == Environment:
		program.Container.Name = "" // that is salloc's container, of another image
	}
	return jobspec.CheckContainer(program.Container)
}

// handOnContainer returns the variables that put a job's steps in its container. salloc runs nothing on the nodes itself, so
// its options can only be meant for its steps. sbatch's are for its script, and srun's for its own tasks.
func (p *Part) handOnContainer() (entries []string) {
	c := p.Spec.Program.Container
	if p.request.tool != Salloc || c == nil {
		return nil
	}
	var mounts []string
	for _, mount := range c.Mounts {
		mounts = append(mounts, mount.Source+":"+mount.Target+":"+strings.Join(mount.Flags, "+"))
	}
	on := map[bool]string{true: "1"}
	for _, variable := range [][2]string{
		{"", c.Bundle}, {"_IMAGE", c.Image}, {"_NAME", c.Name}, {"_WORKDIR", c.WorkDir},
		{"_MOUNTS", strings.Join(mounts, ",")}, {"_ENV", strings.Join(c.Variables, ",")},
		{"_MOUNT_HOME", on[c.MountHome]}, {"_REMAP_ROOT", on[c.RemapRoot]}, {"_ENTRYPOINT", on[c.Entrypoint]},
		{"_WRITABLE", on[c.Writable == api.Choice_YES]}, {"_READONLY", on[c.Writable == api.Choice_NO]},
	} {
		if variable[1] != "" {
			entries = append(entries, "SLURM_CONTAINER"+variable[0]+"="+variable[1])
		}
	}
	return entries
}

// isImageValue reports whether a word of a directive is the value of --container-image. A # in the middle of that ends the
// name of a registry, and does not begin a comment.
func isImageValue(before []string, word string) bool {
	const option = "--container-image"
	return strings.HasPrefix(word, option+"=") || word != "" && len(before) > 0 && before[len(before)-1] == option
}

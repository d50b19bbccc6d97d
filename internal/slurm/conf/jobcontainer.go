package conf

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

const jobContainerFile = "job_container.conf"

// namespaceType is the value of NamespaceType, which was JobContainerType until Slurm 25.11.
func namespaceType(private *bool) value {
	other := refused("Sluice has only namespace/tmpfs")
	return value{
		set: func(text string) error {
			if *private = hasFold([]string{"namespace/tmpfs", "job_container/tmpfs", "tmpfs"}, text); *private {
				return nil
			}
			return other.set(text)
		},
		show: func() string {
			if *private {
				return "namespace/tmpfs"
			}
			return "(null)"
		},
	}
}

// folderLine is a line of job_container.conf. What it leaves out is empty.
type folderLine struct {
	nodes, base string
	dirs        []string
}

func (f *folderLine) keys() []key {
	script := refused("Sluice runs no script in a job's namespace")
	return []key{
		{"NodeName", verbatim(&f.nodes)},
		{"BasePath", parsed(&f.base, func(text string) (string, error) {
			if strings.EqualFold(text, "none") {
				return "none", nil
			}
			return absolute(text)
		}, nil)},
		{"Dirs", parsed(&f.dirs, func(text string) (dirs []string, err error) {
			for _, item := range splitList(text) {
				dir, err := absolute(item)
				if err != nil {
					return nil, err
				}
				dirs = append(dirs, dir)
			}
			return dirs, nil
		}, nil)},
		{"AutoBasePath", needless("Sluice makes BasePath if it is missing")},
		{"Shared", needless("what the host mounts always shows in a job")},
		{"EntireStepInNS", needless("a step's helper is always in the job's namespace")},
		{"InitScript CloneNSScript CloneNSEpilog", script},
		{"CloneNSScript_Wait CloneNSEpilog_Wait", needless("Sluice runs no such script")},
	}
}

func absolute(text string) (string, error) {
	if dir := path.Clean(text); path.IsAbs(dir) && dir != "/" {
		return dir, nil
	}
	return "", fmt.Errorf("%.60q is not the full path of a folder below /", text)
}

// loadJobContainer gives the nodes their private folders. The lines without NodeName apply to all, and the others override them.
func (l *loader) loadJobContainer() {
	if !l.config.Launch.PrivateFolders {
		l.noteUnread(jobContainerFile, "this file has no effect without NamespaceType=namespace/tmpfs")
		return
	}
	common := folderLine{dirs: []string{"/tmp", "/dev/shm"}}
	own := map[string]folderLine{}
	for _, ln := range l.readBeside(jobContainerFile) {
		var f folderLine
		l.apply(f.keys(), ln)
		names, err := hostlist.Expand(f.nodes)
		l.record(ln[0], err)
		if f.nodes == "" {
			common = common.overridden(f)
		}
		for _, name := range names {
			own[name] = own[name].overridden(f)
		}
	}
	for _, n := range l.config.Nodes {
		n.PrivateFolders = node.FoldersFor(n, common.overridden(own[n.Name]).folders())
	}
	l.config.DynamicNodeFolders = common.folders()
}

func (f folderLine) folders() *api.PrivateFolders {
	if f.base == "none" {
		return nil
	}
	return &api.PrivateFolders{BasePath: f.base, Paths: f.dirs}
}

func (f folderLine) overridden(by folderLine) folderLine {
	if by.base != "" {
		f.base = by.base
	}
	if by.dirs != nil {
		f.dirs = by.dirs
	}
	return f
}

// emulateFolders keeps the private folders that every host has, and puts them in the usual place.
func emulateFolders(site *api.PrivateFolders) *api.PrivateFolders {
	if site == nil {
		return nil
	}
	return &api.PrivateFolders{Paths: slices.DeleteFunc(slices.Clone(site.Paths), func(dir string) bool {
		return dir != "/tmp" && dir != "/var/tmp" && dir != "/dev/shm"
	})}
}

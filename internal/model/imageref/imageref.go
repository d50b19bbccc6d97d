// Package imageref reads the ways in which users name a container's image.
package imageref

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// Ref is either a file or an image in a registry.
type Ref struct {
	// Path is as typed, so it may be relative or begin with ~/.
	Path string
	// Remote is nil for a file.
	Remote name.Reference
	// User chooses among several logins to the registry. It may be empty.
	User string
}

// Parse reads Pyxis's [USER@][REGISTRY#]IMAGE[:TAG], Docker's [REGISTRY/]IMAGE[:TAG][@DIGEST], or a path.
func Parse(text string) (Ref, error) {
	if isPath(text) {
		return Ref{Path: text}, nil
	}
	rest := strings.TrimPrefix(text, "docker://")
	if scheme, _, found := strings.Cut(rest, "://"); found {
		return Ref{}, fmt.Errorf("an image cannot come from %s://; name a registry's image or a file", scheme)
	}
	rest = strings.Replace(rest, ":sha256:", "@sha256:", 1) // Pyxis takes a digest in place of the tag
	var ref Ref
	// The user may be a mail address, so it ends at the last @ that does not begin a digest.
	beforeDigest, _, _ := strings.Cut(rest, "@sha256:")
	if at := strings.LastIndexByte(beforeDigest, '@'); at >= 0 {
		ref.User, rest = rest[:at], rest[at+1:]
	}
	var options []name.Option
	if registry, image, found := strings.Cut(rest, "#"); found {
		// Docker takes a first word with no dot or port for a user of Docker Hub. Here it is always a registry.
		if rest = registry + "/" + image; !strings.ContainsAny(registry, ".:") {
			rest, options = image, []name.Option{name.WithDefaultRegistry(registry)}
		}
		if registry == "" {
			return Ref{}, errors.New("there is no registry before the #")
		}
	}
	var err error
	if ref.Remote, err = name.ParseReference(rest, options...); err != nil {
		return Ref{}, errors.New("an image is [REGISTRY#]IMAGE[:TAG] in lower case, or a path that begins with / or ./")
	}
	return ref, nil
}

func isPath(text string) bool {
	first, _, _ := strings.Cut(text, "/")
	if slices.Contains([]string{"", ".", "..", "~"}, first) {
		return text != ""
	}
	return !strings.ContainsAny(text, "#:") && slices.Contains([]string{".sqsh", ".squashfs", ".sif", ".tar"}, path.Ext(text))
}

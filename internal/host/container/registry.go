package container

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/imageref"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// tagFolder, in the cache, has a link from each reference to the image that it last stood for.
	tagFolder = "tags"
	// descriptionFile, in an image's entry, holds its ImageDescription.
	descriptionFile = "description"
	parallelLayers  = 4
	// maxDocument bounds an image's manifest and configuration together.
	maxDocument = 4 << 20
)

// described is an image in a registry, as its two documents give it.
type described struct {
	raw      *hostpb.ImageDescription
	manifest *v1.Manifest
	config   *v1.ConfigFile
}

func parseDescription(raw *hostpb.ImageDescription) (d *described, err error) {
	d = &described{raw: raw}
	if d.manifest, err = v1.ParseManifest(bytes.NewReader(raw.GetManifest())); err != nil {
		return nil, fmt.Errorf("its manifest is corrupt: %w", err)
	}
	if d.config, err = v1.ParseConfigFile(bytes.NewReader(raw.GetConfig())); err != nil {
		return nil, fmt.Errorf("its configuration is corrupt: %w", err)
	}
	if len(d.manifest.Layers) != len(d.config.RootFS.DiffIDs) {
		return nil, errors.New("its manifest and its configuration disagree on the layers, so it is not a container's image")
	}
	return d, checkPlatform(d.config)
}

func checkPlatform(config *v1.ConfigFile) error {
	if cmp.Or(config.OS, "linux") != "linux" || cmp.Or(config.Architecture, runtime.GOARCH) != runtime.GOARCH {
		return fmt.Errorf("it is for %s/%s, and this node is linux/%s", config.OS, config.Architecture, runtime.GOARCH)
	}
	return nil
}

func readDescription(path string) (*described, error) {
	raw := &hostpb.ImageDescription{}
	data, err := os.ReadFile(path)
	if err = cmp.Or(err, raw.UnmarshalVT(data)); err != nil {
		return nil, err
	}
	return parseDescription(raw)
}

func (d *described) write(path string) error {
	data, err := d.raw.MarshalVT()
	return cmp.Or(err, os.WriteFile(path, data, 0o600))
}

// key names the image in the cache. The configuration has the digest of every layer, however it is compressed.
func (d *described) key() string { return hashOf(string(d.raw.Config)) }

func hashOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

// origin is where a node gets an image: the registry, or the step's first node.
type origin interface {
	describe() (*described, error)
	// open reads one of the layers, as the registry has it.
	open(layer int) (io.ReadCloser, error)
}

// registry is the origin of a step's first node. It keeps the layers in the cache, where the other nodes read them.
type registry struct {
	ctx context.Context
	ref imageref.Ref
	// pin is the file that has the image, if the job has used this reference before.
	pin      string
	cache    *cache
	progress *progress

	puller    func() (*remote.Puller, error)
	described func() (*described, error)
	// layers starts every download, and returns for each layer a function that waits for its file.
	layers func() []func() (*os.File, error)
}

func newRegistry(ctx context.Context, ref imageref.Ref, pin string, cache *cache, progress *progress) *registry {
	r := &registry{ctx: ctx, ref: ref, pin: pin, cache: cache, progress: progress}
	r.puller = sync.OnceValues(func() (*remote.Puller, error) {
		return remote.NewPuller(remote.WithAuthFromKeychain(keychain(ref.User)), remote.WithTransport(newTransport()),
			remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}),
			remote.WithUserAgent("sluice/"+api.Version))
	})
	r.described, r.layers = sync.OnceValues(r.lookUp), sync.OnceValue(r.startDownloads)
	return r
}

func (r *registry) describe() (*described, error) { return r.described() }

func (r *registry) link(ref name.Reference) string {
	return r.cache.path(tagFolder + "/" + hashOf(ref.Name()))
}

func (r *registry) cached(ref name.Reference) (*described, error) {
	return readDescription(r.link(ref) + "/" + descriptionFile)
}

// lookUp finds which image the reference means. A tag can move, so each job asks once, and then keeps to the answer.
func (r *registry) lookUp() (*described, error) {
	if d, err := readDescription(r.pin); err == nil {
		return d, nil
	}
	ref := r.ref.Remote
	known, _ := r.cached(ref)
	if _, fixed := ref.(name.Digest); fixed && known != nil {
		return known, nil
	}
	d, err := r.ask()
	if err == nil {
		return d, nil
	}
	refusal, answered := errors.AsType[*transport.Error](err)
	_, unreachable := errors.AsType[*net.OpError](err)
	if known != nil && (answered && (refusal.StatusCode >= 500 || refusal.StatusCode == http.StatusTooManyRequests) ||
		!answered && unreachable) {
		r.cache.notice(fmt.Sprintf("%s does not answer, so the cached %s is used", ref.Context().RegistryStr(), ref.Name()))
		return known, nil
	}
	return nil, r.explain(err)
}

func (r *registry) ask() (*described, error) {
	puller, err := r.puller()
	if err != nil {
		return nil, err
	}
	// Docker Hub counts each GET of a manifest against a quota, and no HEAD.
	ref := r.ref.Remote
	if _, err := os.Stat(r.link(ref)); err == nil {
		if head, err := puller.Head(r.ctx, ref); err == nil {
			if d, err := r.cached(ref.Context().Digest(head.Digest.String())); err == nil {
				r.remember(d, ref)
				return d, nil
			}
		}
	}
	top, err := puller.Get(r.ctx, ref)
	if err != nil {
		return nil, err
	}
	image, err := top.Image()
	if err != nil {
		return nil, err
	}
	raw := &hostpb.ImageDescription{}
	manifest, err := image.Manifest()
	if err != nil {
		return nil, err
	}
	if raw.Manifest, err = image.RawManifest(); err != nil {
		return nil, err
	}
	if size := manifest.Config.Size; size < 0 || size > maxDocument-int64(len(raw.Manifest)) {
		return nil, fmt.Errorf("its manifest and configuration may take %s, and take more", byteSize(maxDocument))
	}
	if raw.Config, err = image.RawConfigFile(); err != nil {
		return nil, err
	}
	d, err := parseDescription(raw)
	if err == nil {
		r.remember(d, ref, ref.Context().Digest(top.Digest.String()))
	}
	return d, err
}

// remember links references to an image's entry, which may not be there yet. A link that is missing only costs a request.
func (r *registry) remember(d *described, refs ...name.Reference) {
	for _, ref := range refs {
		link, target := r.link(ref), "../"+string(imageKind)+d.key()
		if old, _ := os.Readlink(link); old != target {
			os.Remove(link)
			_ = cmp.Or(os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(target, link))
		}
	}
}

func (r *registry) explain(err error) error {
	host := r.ref.Remote.Context().RegistryStr()
	refusal, ok := errors.AsType[*transport.Error](err)
	switch {
	case ok && refusal.StatusCode == http.StatusNotFound:
		return fmt.Errorf("it was not found in %s: %w", host, err)
	case ok && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden):
		return fmt.Errorf("%s refused the login, or has no such image (logins are read from ~/%s and ~/.docker/config.json): %w",
			host, enrootCredentials, err)
	}
	return err
}

func (r *registry) open(layer int) (io.ReadCloser, error) {
	file, err := r.layers()[layer]()
	if err != nil {
		return nil, err
	}
	return io.NopCloser(io.TeeReader(io.NewSectionReader(file, 0, math.MaxInt64), r.progress)), nil
}

func (r *registry) startDownloads() (files []func() (*os.File, error)) {
	d, _ := r.described() // no layer is asked for unless this succeeded
	size := int64(0)
	for _, layer := range d.manifest.Layers {
		size += layer.Size
	}
	r.progress.begin(r.ref.Remote.String(), size)
	turns := make(chan func() (*os.File, error), len(d.manifest.Layers))
	for _, layer := range d.manifest.Layers {
		file := sync.OnceValues(func() (*os.File, error) { return r.fetch(layer) })
		files = append(files, file)
		turns <- file
	}
	close(turns)
	for range parallelLayers {
		go func() {
			for file := range turns {
				_, _ = file() // open gets the result
			}
		}()
	}
	return files
}

// fetch opens a layer in the cache. The open file outlasts its entry, so that may be evicted to make room for the image.
func (r *registry) fetch(layer v1.Descriptor) (*os.File, error) {
	fetched := false
	e, err := r.cache.get(r.ctx, layerKind, layer.Digest.Hex, func(d *draft) error {
		fetched = true
		return r.download(layer, d)
	})
	if err != nil {
		return nil, err
	}
	defer e.release()
	if !fetched {
		r.progress.add(layer.Size)
	}
	return os.Open(e.dir + "/data")
}

func (r *registry) download(layer v1.Descriptor, d *draft) error {
	puller, err := r.puller()
	if err = cmp.Or(err, d.grow(layer.Size)); err != nil {
		return err
	}
	blob, err := puller.Layer(r.ctx, r.ref.Remote.Context().Digest(layer.Digest.String()))
	if err != nil {
		return err
	}
	body, err := blob.Compressed() // its last read checks the digest
	if err != nil {
		return r.explain(err)
	}
	defer body.Close()
	counted := &io.LimitedReader{R: io.TeeReader(body, r.progress), N: layer.Size + 1}
	if err := writeFile(d.dir+"/data", counted, 0o600, time.Now()); err != nil {
		if _, ours := errors.AsType[*os.PathError](err); !ours {
			return fmt.Errorf("it is corrupt, or did not arrive whole: %w", err)
		}
		return err
	}
	if counted.N != 1 {
		return fmt.Errorf("it is corrupt: the manifest says that it has %d bytes", layer.Size)
	}
	return nil
}

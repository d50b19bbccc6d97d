package container

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/model/imageref"
)

// An image's entry in the cache has its files and its settings. A named container's also says which image it was made from.
const rootFolder, settingsFile, madeFromFile = "root", "settings", "image"

// image is a tree of files, ready to be a container's root.
type image struct {
	root     string
	settings v1.Config
	// keepsChanges means that the container writes to root itself, and not to a layer that is thrown away.
	keepsChanges bool
	// These come from a bundle.
	readOnly bool
	mounts   []specs.Mount
	hooks    *specs.Hooks
	// entry is nil unless the image is in the cache.
	entry *entry
}

func (i *image) release() {
	if i.entry != nil {
		i.entry.release()
	}
}

// importer gets one step's image onto this node.
type importer struct {
	ctx context.Context
	*Step
	cache *cache
	ref   imageref.Ref
	// pin is the file in which the job notes which image the reference meant.
	pin string
}

// obtain returns the step's image. On the step's first node it also waits until the others have it.
func obtain(ctx context.Context, step *Step, ref imageref.Ref) (_ *image, err error) {
	if step.Container.Bundle != "" {
		return readBundle(step.hostPath(step.Container.Bundle))
	}
	im := &importer{ctx: ctx, Step: step, ref: ref}
	dir := step.CacheDir
	if chosen := os.Getenv(cacheVariable); chosen != "" {
		dir = step.hostPath(chosen)
	}
	if dir == "" {
		return nil, fmt.Errorf("this node could not make you an image cache; set %s to a folder", cacheVariable)
	}
	if im.cache, err = openCache(dir, os.Getenv(sizeVariable), step.notice); err != nil {
		return nil, err
	}
	if ref.Remote == nil {
		return im.named(im.fromFile)
	}
	if step.JobDir != "" {
		im.pin = filepath.Join(step.JobDir, ".sluice-image-"+hashOf(ref.Remote.Name()))
	}
	if peers := step.Peers; peers.self != peers.first {
		first := &firstNode{ctx: ctx, peers: peers}
		defer first.done()
		return im.named(func() (*image, error) { return im.fromOrigin(first) })
	}
	bar := &progress{print: step.Print, terminal: step.Terminal}
	defer func() { bar.end(err == nil) }()
	registry := newRegistry(ctx, ref, im.pin, im.cache, bar)
	awaitPeers := step.Peers.serve(ctx, registry)
	img, err := im.named(func() (*image, error) { return im.fromOrigin(registry) })
	if err == nil {
		awaitPeers()
	}
	return img, err
}

// get returns an image from the cache. If it is missing, fill makes its root.
func (im *importer) get(k kind, key string, fill func(d *draft, root string) (v1.Config, error)) (*image, error) {
	e, err := im.cache.get(im.ctx, k, key, func(d *draft) error {
		settings, err := fill(d, filepath.Join(d.dir, rootFolder))
		if err != nil {
			return err
		}
		data, err := json.Marshal(settings)
		return cmp.Or(err, os.WriteFile(filepath.Join(d.dir, settingsFile), data, 0o600))
	})
	if err != nil {
		return nil, err
	}
	img := &image{root: filepath.Join(e.dir, rootFolder), entry: e}
	data, err := os.ReadFile(filepath.Join(e.dir, settingsFile))
	if err = cmp.Or(err, json.Unmarshal(data, &img.settings)); err != nil {
		e.release()
		return nil, fmt.Errorf("%s is damaged, and should be removed: %w", e.dir, err)
	}
	return img, nil
}

// named returns the named container, which is first made from the source if this node lacks it. Without a name it returns the
// source itself. A named container is a whole copy: an overlay could not be used by two steps at once.
func (im *importer) named(source func() (*image, error)) (*image, error) {
	wanted := im.Container
	if wanted.Name == "" {
		return source()
	}
	img, err := im.get(namedKind, wanted.Name, func(d *draft, root string) (v1.Config, error) {
		if wanted.Image == "" {
			return v1.Config{}, errors.New("this node has no container of that name; give --container-image too")
		}
		from, err := source()
		if err != nil {
			return v1.Config{}, err
		}
		defer from.release()
		return from.settings, cmp.Or(
			copyTree(from.root, root, d.grow), os.WriteFile(filepath.Join(d.dir, madeFromFile), []byte(wanted.Image), 0o600))
	})
	if err != nil {
		return nil, err
	}
	if from := proc.ReadText(filepath.Join(img.entry.dir, madeFromFile)); wanted.Image != "" && from != wanted.Image {
		im.notice(fmt.Sprintf("%s is not used, as the container %s exists and was made from %s; to start again, remove %s",
			wanted.Image, wanted.Name, from, img.entry.dir))
	}
	img.keepsChanges = true
	return img, nil
}

func (im *importer) fromOrigin(from origin) (*image, error) {
	described, err := from.describe()
	if err != nil {
		return nil, err
	}
	if im.pin != "" {
		// Without it, the next step only asks the registry again.
		if _, err := os.Stat(im.pin); err != nil {
			_ = described.write(im.pin)
		}
	}
	return im.get(imageKind, described.key(), func(d *draft, root string) (v1.Config, error) {
		if err := os.Mkdir(root, 0o755); err != nil {
			return v1.Config{}, err
		}
		for i, layer := range described.manifest.Layers {
			content, err := from.open(i)
			if err == nil {
				err = applyLayer(root, content, described.config.RootFS.DiffIDs[i], d.grow)
				content.Close()
			}
			if errors.Is(err, errCorrupt) { // the disk may have spoilt it, so the next job fetches it again
				_ = removeTree(im.cache.path(string(layerKind) + layer.Digest.Hex))
			}
			if err != nil {
				return v1.Config{}, fmt.Errorf("layer %d (%.19s): %w", i+1, layer.Digest, err)
			}
		}
		return described.config.Config, described.write(filepath.Join(d.dir, descriptionFile))
	})
}

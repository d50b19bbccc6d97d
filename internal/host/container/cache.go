package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

const (
	// cacheVariable names a folder to use in place of the host's own, and sizeVariable the most that it may hold.
	cacheVariable = "SLUICE_IMAGE_CACHE"
	sizeVariable  = "SLUICE_IMAGE_CACHE_SIZE"
	// By default a cache may fill a quarter of its disk. It never takes the last twentieth, or 10 GiB of a large one.
	diskShare, diskReserve, maxReserve = 4, 20, 10 << 30
	// reservationStep is how much more room an entry claims than it needs yet, as each claim reads the whole cache.
	reservationStep = 64 << 20
	// blockSize is the least that a file is counted for.
	blockSize = 4096
)

// kind begins the name of an entry's folder.
type kind string

const (
	layerKind kind = "layer-"
	imageKind kind = "image-"
	namedKind kind = "named-"
	// An entry is built under this prefix, and renamed when it is whole.
	partialKind kind = "partial-"
)

// evictionOrder begins with what is cheapest to lose. Only a named container cannot be made again.
var evictionOrder = []kind{partialKind, layerKind, imageKind, namedKind}

// cache is one user's images on one host. Many steps use it at once, and any of them may be killed, so it has no index: an entry
// is a folder, its time says when it was last used, and a lock says that it is in use.
type cache struct {
	dir string
	// limit is in bytes, or 0 for a share of the disk.
	limit  int64
	notice func(text string)
	// measured holds the size of each named container. Jobs write to those, so their size files are out of date.
	measured sync.Map
}

// HostCache returns the folder for a user's images, or "" if it cannot be made. Root keeps them on the host's own disk, as home
// folders are often shared, slow and small. An ordinary user's cluster keeps them in its state folder.
func HostCache(stateDir string, uid, gid uint32) string {
	if os.Geteuid() != 0 {
		return filepath.Join(stateDir, "images")
	}
	const parent = "/var/cache/sluice"
	dir := filepath.Join(parent, strconv.FormatUint(uint64(uid), 10))
	err := cmp.Or(os.MkdirAll(parent, 0o755), os.Chmod(parent, 0o755),
		os.MkdirAll(dir, 0o700), os.Lchown(dir, int(uid), int(gid)))
	if err != nil {
		return ""
	}
	return dir
}

func openCache(dir, size string, notice func(string)) (*cache, error) {
	c := &cache{dir: dir, notice: notice}
	if size != "" {
		mib, err := units.ParseMemory(size)
		if err != nil || mib <= 0 || mib > math.MaxInt64>>21 {
			return nil, fmt.Errorf("%s=%s is not a size such as 200G", sizeVariable, size)
		}
		c.limit = mib << 20
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the image cache: %w; %s chooses another folder", err, cacheVariable)
	}
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	// Whoever owns the folder could read private images, or swap one for their own.
	if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() {
		return nil, fmt.Errorf("the image cache %s belongs to uid %d; set %s to a folder of your own", dir, owner, cacheVariable)
	}
	return c, nil
}

func (c *cache) path(name string) string { return filepath.Join(c.dir, name) }

// lock takes a lock that ends when the file is closed. All locks are bytes of one file, so none leaves anything behind.
// command is F_OFD_SETLKW to wait, and how is F_RDLCK or F_WRLCK.
func (c *cache) lock(ctx context.Context, name string, command int, how int16) (*os.File, error) {
	file, err := os.OpenFile(c.path("locks"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	hash := fnv.New64a()
	hash.Write([]byte(name))
	answered, lockErr := make(chan struct{}), error(unix.EINTR)
	go func() {
		defer close(answered)
		region := unix.Flock_t{Type: how, Start: int64(hash.Sum64() >> 2), Len: 1}
		for errors.Is(lockErr, unix.EINTR) {
			lockErr = unix.FcntlFlock(file.Fd(), command, &region)
		}
	}()
	select {
	case <-answered:
		err = lockErr
	case <-ctx.Done():
		go func() { <-answered; file.Close() }()
		return nil, ctx.Err()
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("locking %s: %w", file.Name(), err)
	}
	return file, nil
}

// entry is a folder of the cache, which stays until it is released.
type entry struct {
	dir  string
	lock *os.File
}

func (e *entry) release() { e.lock.Close() }

// get returns an entry, and has build fill it if it is missing. Of several steps that want it at once, one builds it.
func (c *cache) get(ctx context.Context, k kind, key string, build func(*draft) error) (*entry, error) {
	name := string(k) + key
	use, err := c.lock(ctx, name, unix.F_OFD_SETLKW, unix.F_RDLCK)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	if err = os.Chtimes(c.path(name), now, now); errors.Is(err, fs.ErrNotExist) {
		err = c.build(ctx, name, build)
	}
	if err != nil {
		use.Close()
		return nil, err
	}
	return &entry{c.path(name), use}, nil
}

func (c *cache) build(ctx context.Context, name string, build func(*draft) error) error {
	partial := string(partialKind) + name
	building, err := c.lock(ctx, partial, unix.F_OFD_SETLKW, unix.F_WRLCK)
	if err != nil {
		return err
	}
	defer building.Close()
	if _, err := os.Stat(c.path(name)); err == nil {
		return nil
	}
	d := &draft{ctx: ctx, cache: c, dir: c.path(partial)}
	defer func() { _ = removeTree(d.dir) }() // the next build of this name removes what stays
	if err := cmp.Or(removeTree(d.dir), os.Mkdir(d.dir, 0o700)); err != nil {
		return err
	}
	if err := build(d); err != nil {
		return err
	}
	if err := noteSize(d.dir, d.used); err != nil {
		return err
	}
	// After a power cut, an entry that has its name must have its files. A layer is checked each time that it is used.
	if !strings.HasPrefix(name, string(layerKind)) {
		if err := syncDisk(d.dir); err != nil {
			return err
		}
	}
	return os.Rename(d.dir, c.path(name))
}

func syncDisk(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer file.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(file.Fd())))
}

func noteSize(dir string, bytes int64) error {
	return os.WriteFile(dir+"/size", strconv.AppendInt(nil, bytes, 10), 0o600)
}

// draft is an entry that is being built.
type draft struct {
	ctx            context.Context
	cache          *cache
	dir            string
	used, reserved int64
}

// grow makes room for a file that is about to be written.
func (d *draft) grow(bytes int64) error {
	if d.used += min(max(bytes, blockSize), math.MaxInt64>>2); d.used <= d.reserved {
		return d.ctx.Err()
	}
	counting, err := d.cache.lock(d.ctx, "room", unix.F_OFD_SETLKW, unix.F_WRLCK)
	if err != nil {
		return err
	}
	defer counting.Close()
	room, err := d.cache.makeRoom(d)
	if err != nil {
		return err
	}
	d.reserved = d.used + min((room-d.used)/8, reservationStep)
	return noteSize(d.dir, d.reserved)
}

// stored is an entry as eviction sees it.
type stored struct {
	name  string
	rank  int
	bytes int64
	used  time.Time
}

// makeRoom evicts entries that are not in use until the draft fits, and returns how large the draft may become.
func (c *cache) makeRoom(d *draft) (room int64, _ error) {
	others, held, err := c.list(filepath.Base(d.dir))
	if err != nil {
		return 0, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs(c.dir, &disk); err != nil {
		return 0, err
	}
	size, free := int64(disk.Blocks)*disk.Bsize, int64(disk.Bavail)*disk.Bsize
	limit := min(cmp.Or(c.limit, size/diskShare), held+d.reserved+free-min(size/diskReserve, maxReserve))
	// Nothing is evicted in vain, so the victims are chosen before any goes.
	var victims []stored
	for _, e := range others {
		if held+d.used <= limit {
			break
		}
		if unused, err := c.lock(d.ctx, e.name, unix.F_OFD_SETLK, unix.F_WRLCK); err == nil {
			defer unused.Close()
			victims, held = append(victims, e), held-e.bytes
		}
	}
	if held+d.used > limit {
		return 0, fmt.Errorf("the image cache %s is full: it may hold %s, running jobs use %s, and this needs at least %s; "+
			"%s sets its size, and %s its folder",
			c.dir, byteSize(max(limit, 0)), byteSize(held), byteSize(d.used), sizeVariable, cacheVariable)
	}
	for _, e := range victims {
		if err := c.evict(e.name); err != nil {
			return 0, err
		}
	}
	return limit - held, nil
}

// list returns all entries but one, in the order in which they should go, and their size.
func (c *cache) list(except string) (entries []stored, bytes int64, _ error) {
	files, err := os.ReadDir(c.dir)
	for _, file := range files {
		rank := slices.IndexFunc(evictionOrder, func(k kind) bool { return strings.HasPrefix(file.Name(), string(k)) })
		size := proc.ReadText(c.path(file.Name() + "/size"))
		// The folder may be one in which the user keeps other things, and those have no size file.
		if info, err := file.Info(); err == nil && rank >= 0 && size != "" && file.Name() != except {
			e := stored{file.Name(), rank, proc.Number(size), info.ModTime()}
			if evictionOrder[rank] == namedKind {
				measure, _ := c.measured.LoadOrStore(e.name, sync.OnceValue(func() int64 { return treeSize(c.path(e.name)) }))
				e.bytes = measure.(func() int64)()
			}
			entries, bytes = append(entries, e), bytes+e.bytes
		}
	}
	slices.SortFunc(entries, func(a, b stored) int { return cmp.Or(a.rank-b.rank, a.used.Compare(b.used)) })
	return entries, bytes, err
}

// evict removes an entry whose lock the caller has. It is renamed first, so that nobody finds half of it after a crash.
func (c *cache) evict(name string) error {
	if container, named := strings.CutPrefix(name, string(namedKind)); named {
		c.notice("the image cache is full, so the container " + container + " is removed from it")
	}
	doomed := c.path(string(partialKind) + "evicted")
	if c.path(name) != doomed {
		if err := cmp.Or(removeTree(doomed), os.Rename(c.path(name), doomed)); err != nil {
			return err
		}
	}
	links, _ := filepath.Glob(c.path(tagFolder + "/*")) // a stale link only takes room
	for _, link := range links {
		if target, _ := os.Readlink(link); target == "../"+name {
			os.Remove(link)
		}
	}
	return removeTree(doomed)
}

func byteSize(bytes int64) string {
	if bytes < 10<<30 {
		return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20))
	}
	return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
}

package pmi

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	headerSize = 16
	// maxRequest is far above the few kilobytes that a rank commits.
	maxRequest   = 4 << 20
	maxLeftovers = 4096

	scopeLocal  = 1
	scopeRemote = 2

	statusOK           = 0
	statusBadParameter = -27
	statusNotFound     = -46
	statusNotSupported = -47
)

// The commands of PMIx that get more than "not supported".
const (
	cmdJobData          = 0
	cmdAbort            = 1
	cmdCommit           = 2
	cmdFence            = 3
	cmdGet              = 4
	cmdFinalize         = 5
	cmdSpawn            = 9
	cmdConnect          = 10
	cmdDisconnect       = 11
	cmdRegisterEvents   = 13
	cmdDeregisterEvents = 14
	cmdJobControl       = 18
	cmdGroupConstruct   = 24
	cmdGroupDestruct    = 28
)

func readHeader(in io.Reader, order binary.ByteOrder, limit uint32) (tag, size int, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return 0, 0, err
	}
	if size := order.Uint32(header[8:]); size > limit {
		return 0, 0, refusal(fmt.Sprintf("a PMIx request of %d bytes is over the limit of %d", size, limit))
	}
	return int(order.Uint32(header[4:])), int(order.Uint32(header[8:])), nil
}

func readBody(in io.Reader, size int) (*unpacker, error) {
	body := &unpacker{rest: make([]byte, size)}
	_, err := io.ReadFull(in, body.rest)
	return body, err
}

// greetPMIx reads a client's greeting, and returns the rank that it claims to be.
func (s *Server) greetPMIx(in *bufio.Reader) (*rank, func(*client) error) {
	_, size, err := readHeader(in, binary.NativeEndian, maxLine)
	if err != nil {
		return nil, nil
	}
	u, err := readBody(in, size)
	if err != nil {
		return nil, nil
	}
	u.cString()           // security module
	u.take(u.unsigned(4)) // credential, which is only a claim
	isTool := u.unsigned(1) != 0
	name, number, version := stepName(u.cString()), u.i32(), u.cString()
	if u.bad || isTool {
		return nil, nil
	}
	major, _, _ := strings.Cut(version, ".")
	release, _ := strconv.Atoi(major)
	return s.rankByName(name, number), func(c *client) error { return (&pmixClient{c, release}).converse() }
}

type pmixClient struct {
	*client
	release int // the library's major version
}

func status(code int) packer { return packer{}.one().u32(code) }

func (c *pmixClient) converse() error {
	c.setInitialised(true)
	if _, err := c.conn.Write(packer{}.u32(statusOK).u32(c.id)); err != nil {
		return err
	}
	for {
		tag, size, err := readHeader(c.in, binary.BigEndian, maxRequest)
		if err != nil {
			return err
		}
		write, err := c.expectReply(size)
		if err != nil {
			return err
		}
		header := func(size int) packer { return packer{}.u32(c.id).u32(tag).u32(size).u32(0) }
		u, err := readBody(c.in, size)
		command := u.one().unsigned(1)
		switch {
		case err != nil:
			write(nil)
			return err
		case u.bad:
			return refusal("a PMIx request has no command")
		case command == cmdSpawn:
			return errSpawn
		case command == cmdDeregisterEvents: // which has no reply
			write(nil)
		case command == cmdJobData:
			write(header(len(c.step.jobData())), c.step.jobData())
		default:
			c.handle(command, u, func(body packer) { write(append(header(len(body)), body...)) })
		}
	}
}

func (c *pmixClient) handle(command uint64, u *unpacker, reply func(packer)) {
	done := func(fenceID, int) packer { return status(statusOK) }
	switch command {
	case cmdAbort:
		code, message := u.one().i32(), u.one().text()
		if message == "" || message == "N/A" {
			message = abortCalled(code)
		}
		c.step.abort(c.number, code, message)
		reply(status(statusOK))
	case cmdCommit:
		reply(status(c.commit(u)))
	case cmdFence:
		c.fence("", u, reply, done)
	case cmdConnect: // of ranks of one step, which know each other already
		c.fence("connect", u, reply, done)
	case cmdDisconnect:
		c.fence("disconnect", u, reply, done)
	case cmdGet:
		c.get(u, reply)
	case cmdFinalize:
		c.setInitialised(false)
		reply(status(statusOK))
	case cmdRegisterEvents:
		reply(status(statusOK))
	case cmdJobControl:
		reply(status(c.registerLeftovers(u)).one().size(0))
	case cmdGroupConstruct:
		c.fence("+"+u.one().text(), u, reply, c.groupReply)
	case cmdGroupDestruct:
		c.fence("-"+u.one().text(), u, reply, done)
	default:
		reply(status(statusNotSupported))
	}
}

func abortCalled(code int) string { return fmt.Sprintf("MPI_Abort was called with code %d", code) }

// commit keeps a rank's latest data for its own node and for the others. We never look inside.
func (c *pmixClient) commit(u *unpacker) int {
	c.step.mu.Lock()
	defer c.step.mu.Unlock()
	if c.committed == nil {
		c.committed = map[byte][]byte{}
	}
	defer c.wakeReaders()
	for len(u.rest) > 0 {
		scope := byte(u.one().unsigned(1))
		u.one().take(1) // the buffer's type
		data := u.take(u.size())
		if u.bad || scope != scopeLocal && scope != scopeRemote {
			return statusBadParameter
		}
		if !c.step.hold(c.number, len(data)-len(c.committed[scope])) {
			return statusBadParameter
		}
		c.committed[scope] = bytes.Clone(data)
	}
	return statusOK
}

// members turns a request's list of processes into sorted ranks; none means all.
func (c *pmixClient) members(procs []proc) (ranks []int, ok bool) {
	for _, p := range procs {
		if p.name != c.step.name {
			return nil, false
		}
		ranks = append(ranks, p.rank)
	}
	slices.Sort(ranks)
	ranks = slices.Compact(ranks)
	if len(ranks) == 0 || slices.Contains(ranks, allRanks) {
		return nil, true
	}
	ok = c.step.hasRanks(ranks...) && slices.Contains(ranks, c.number)
	if len(ranks) == len(c.step.NodeOfRank) {
		ranks = nil
	}
	return ranks, ok
}

func (c *pmixClient) fence(name string, u *unpacker, reply func(packer), success func(id fenceID, groupID int) packer) {
	ranks, ok := c.members(u.procs())
	if !ok || u.bad || len(name) > maxLine {
		reply(status(statusBadParameter))
		return
	}
	id := fenceID{Name: []byte(name), Ranks: ranks}
	c.enterFence(id, func(groupID int) { reply(success(id, groupID)) })
}

func (c *pmixClient) groupReply(id fenceID, groupID int) packer {
	ranks := id.Ranks
	if ranks == nil {
		for number := range c.step.NodeOfRank {
			ranks = append(ranks, number)
		}
	}
	p := status(statusOK).one().size(len(ranks)).u32(len(ranks))
	for _, number := range ranks {
		p = p.text(string(c.step.name)).u32(number)
	}
	if c.release < 6 {
		return p.one().size(groupID)
	}
	return append(p.one(), 1).one().size(groupID).one().size(0)
}

func (c *pmixClient) get(u *unpacker, reply func(packer)) {
	name, number := stepName(u.one().text()), u.one().i32()
	if u.bad || name != c.step.name || !c.step.hasRanks(number) {
		reply(status(statusNotFound))
		return
	}
	immediate := slices.ContainsFunc(u.infos(), func(in info) bool { return in.key == "pmix.immediate" && in.number != 0 })
	found := func(data []byte) {
		reply(status(statusOK).one().object(append(packer{}.one().text(string(name)).u32(number), data...)))
	}
	// Keys that begin so come from the launcher, and not from the rank.
	if key := u.one().text(); strings.HasPrefix(key, "pmix.") {
		if data := c.step.rankData(number); slices.ContainsFunc(data, func(d datum) bool { return d.key == key }) {
			found(packer{}.keyValues(data...))
		} else {
			reply(status(statusNotFound))
		}
		return
	}
	c.step.fetch(number, immediate, func(data []byte) {
		if data == nil {
			reply(status(statusNotFound))
		} else {
			found(data)
		}
	})
}

// registerLeftovers notes the files that a rank would leave behind if it were killed.
func (c *pmixClient) registerLeftovers(u *unpacker) int {
	u.procs()
	st, code := c.step, statusNotSupported
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, in := range u.infos() {
		if in.key != "pmix.reg.cleanup" && in.key != "pmix.reg.cleanupdir" {
			continue
		}
		code = statusOK
		for path := range strings.SplitSeq(in.text, ",") {
			if !filepath.IsAbs(path) || len(path) > maxLine || len(st.leftovers) >= maxLeftovers {
				return statusBadParameter
			}
			if !strings.HasPrefix(path, st.scratch) {
				st.leftovers = append(st.leftovers, strings.Clone(path))
			}
		}
	}
	return code
}

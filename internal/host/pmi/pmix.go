package pmi

import (
	"bufio"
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
	cmdRegisterEvents   = 13
	cmdDeregisterEvents = 14
	cmdJobControl       = 18
	cmdGroupConstruct   = 24
	cmdGroupDestruct    = 28
)

func readFrame(in io.Reader, order binary.ByteOrder, limit uint32) (tag uint32, body *unpacker, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return 0, nil, err
	}
	size := order.Uint32(header[8:])
	if size > limit {
		return 0, nil, refusal(fmt.Sprintf("a PMIx request of %d bytes is over the limit of %d", size, limit))
	}
	body = &unpacker{rest: make([]byte, size)}
	_, err = io.ReadFull(in, body.rest)
	return order.Uint32(header[4:]), body, err
}

// greetPMIx reads a client's greeting, and returns the rank that it claims to be.
func (s *Server) greetPMIx(in *bufio.Reader) (*rank, func(*client) error) {
	_, u, err := readFrame(in, binary.NativeEndian, maxLine)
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
		tag, u, err := readFrame(c.in, binary.BigEndian, maxRequest)
		if err != nil {
			return err
		}
		command := u.one().unsigned(1)
		switch {
		case u.bad:
			return refusal("a PMIx request has no command")
		case command == cmdSpawn:
			return errSpawn
		case command != cmdDeregisterEvents: // which has no reply
			write := c.expectReply()
			c.handle(command, u, func(body packer) {
				header := packer{}.u32(c.id).u32(int(tag)).u32(len(body)).u32(0)
				write(append(header, body...))
			})
		}
	}
}

func (c *pmixClient) handle(command uint64, u *unpacker, reply func(packer)) {
	switch command {
	case cmdJobData:
		reply(c.step.jobData())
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
		c.fence("", u, reply, func(fenceID, int) packer { return status(statusOK) })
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
		c.fence("-"+u.one().text(), u, reply, func(fenceID, int) packer { return status(statusOK) })
	default:
		reply(status(statusNotSupported))
	}
}

func abortCalled(code int) string { return fmt.Sprintf("MPI_Abort was called with code %d", code) }

// jobData tells a rank about the step, this node, and the ranks on it.
func (st *Step) jobData() packer {
	size, host := len(st.NodeOfRank), st.Nodes[st.Node]
	peers := make([]string, len(st.local))
	for i, number := range st.local {
		peers[i] = strconv.Itoa(number)
	}
	location := []datum{textDatum("pmix.hname", host), numberDatum("pmix.nodeid", st.Node)}
	neighbours := []datum{
		textDatum("pmix.lpeers", strings.Join(peers, ",")),
		numberDatum("pmix.local.size", len(st.local)),
		{"pmix.lldr", packer{}.u16(typeRank).u32(st.local[0])},
	}
	p := packer{}.one().text(string(st.name)).keyValues(
		numberDatum("pmix.job.size", size),
		numberDatum("pmix.max.size", size),
		numberDatum("pmix.univ.size", size),
		numberDatum("pmix.num.nodes", len(st.Nodes)),
		numberDatum("pmix.job.napps", 1),
		textDatum("pmix.jobid", string(st.name)),
		textDatum("pmix.tmpdir", st.scratch),
		textDatum("pmix.nsdir", st.scratch),
		datum{"pmix.tdir.rmclean", append(packer{}.u16(typeBool), 1)},
	).keyValues(neighbours...).keyValues(arrayDatum("pmix.node.arr", slices.Concat(location, neighbours)...))
	for i, number := range st.local {
		blob := packer{}.one().u32(number).
			keyValues(shortDatum("pmix.lrank", i), shortDatum("pmix.nrank", i), numberDatum("pmix.appnum", 0)).
			keyValues(location...)
		p = p.keyValues(datum{"pmix.pblob", packer{}.u16(typeByteObject).object(blob)})
	}
	return p
}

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
		c.committed[scope] = data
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
	// Keys that begin so come from the launcher, and jobData has given the rank all that we have.
	if strings.HasPrefix(u.one().text(), "pmix.") {
		reply(status(statusNotFound))
		return
	}
	c.step.fetch(number, immediate, func(data []byte) {
		if data == nil {
			reply(status(statusNotFound))
			return
		}
		reply(status(statusOK).one().object(append(packer{}.one().text(string(name)).u32(number), data...)))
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

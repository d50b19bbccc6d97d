package pmi

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// threadField marks which of a client's threads asks, and is echoed in the reply.
const threadField = "thrid" //nolint:misspell // the protocol's spelling

// readPMI2 reads a length of six characters and then "key=value;" pairs, in which ";;" is a semicolon.
func readPMI2(in io.Reader) (fields, error) {
	var header [6]byte
	if _, err := io.ReadFull(in, header[:]); err != nil {
		return nil, err
	}
	size, err := strconv.Atoi(strings.TrimSpace(string(header[:])))
	if err != nil || size < 0 || size > maxLine {
		return nil, refusal(fmt.Sprintf("a PMI-2 request has the length %q; the limit is %d", header, maxLine))
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(in, body); err != nil {
		return nil, err
	}
	request := fields{}
	for field := range strings.SplitSeq(strings.ReplaceAll(string(body), ";;", "\x00"), ";") {
		key, value, _ := strings.Cut(strings.ReplaceAll(field, "\x00", ";"), "=")
		request[key] = value
	}
	return request, nil
}

func escapePMI2(value string) string { return strings.ReplaceAll(value, ";", ";;") }

func foundPMI2(value string, found bool) string {
	if !found {
		return "found=FALSE;rc=0;"
	}
	return "found=TRUE;value=" + escapePMI2(value) + ";rc=0;"
}

// conversePMI2 returns nil when the client has finalised.
func (c *client) conversePMI2() error {
	for {
		request, err := readPMI2(c.in)
		if err != nil {
			return err
		}
		switch request["cmd"] {
		case "spawn":
			return errSpawn
		case "abort":
			c.step.abort(c.number, 1, cmp.Or(request["msg"], "MPI_Abort was called"))
			continue
		}
		write, err := c.expectReply(maxLine)
		if err != nil {
			return err
		}
		head := "cmd=" + escapePMI2(request["cmd"]) + "-response;"
		if thread, ok := request[threadField]; ok {
			head += threadField + "=" + escapePMI2(thread) + ";"
		}
		reply := func(body string) { write(fmt.Appendf(nil, "%6d%s%s", len(head)+len(body), head, body)) }
		err = c.handlePMI2(request, reply)
		if err != nil || request["cmd"] == "finalize" {
			return err
		}
	}
}

func (c *client) handlePMI2(request fields, reply func(string)) (err error) {
	st, key := c.step, request["key"]
	switch request["cmd"] {
	case "fullinit":
		reply(fmt.Sprintf("pmi-version=2;pmi-subversion=0;rank=%d;size=%d;appnum=0;debugged=FALSE;pmiverbose=FALSE;rc=0;",
			c.number, len(st.NodeOfRank)))
	case "job-getid":
		reply("jobid=" + string(st.name) + ";rc=0;")
	case "kvs-put":
		if err = st.putKey(key, request["value"]); err == nil {
			reply("rc=0;")
		}
	case "kvs-fence":
		c.enterFence(fenceID{}, func(int) { reply("rc=0;") })
	case "kvs-get", "info-getjobattr":
		if key == "universeSize" {
			reply(foundPMI2(strconv.Itoa(len(st.NodeOfRank)), true))
		} else {
			reply(foundPMI2(st.getKey(key)))
		}
	case "ring":
		err = c.joinRing(request["ring-left"], request["ring-right"], reply)
	case "info-putnodeattr":
		if err = st.putNodeAttribute(key, request["value"]); err == nil {
			reply("rc=0;")
		}
	case "info-getnodeattr":
		st.getNodeAttribute(key, request["wait"] == "TRUE", reply)
	case "finalize":
		c.setInitialised(false)
		reply("rc=0;")
	default:
		reply("errmsg=not supported;rc=1;")
	}
	return err
}

// joinRing gives each rank what its two neighbours in a ring of all the ranks offer it. The offers travel as keys, under names
// that no client can put.
func (c *client) joinRing(toLeft, toRight string, reply func(string)) error {
	st, size := c.step, len(c.step.NodeOfRank)
	key := func(side string, to int) string { return fmt.Sprintf("\x00 %s %d", side, (to+size)%size) }
	if err := cmp.Or(st.putKey(key("right", c.number-1), toLeft), st.putKey(key("left", c.number+1), toRight)); err != nil {
		return err
	}
	c.enterFence(fenceID{}, func(int) {
		reply(fmt.Sprintf("ring-count=%d;ring-left=%s;ring-right=%s;rc=0;",
			c.number, escapePMI2(st.keys[key("left", c.number)]), escapePMI2(st.keys[key("right", c.number)])))
	})
	return nil
}

func (st *Step) putNodeAttribute(key, value string) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	if err := st.chargeKey(key, value); err != nil {
		return err
	}
	put(&st.nodeAttributes, key, value)
	for _, reply := range st.attributeWaits[key] {
		reply(foundPMI2(value, true))
	}
	delete(st.attributeWaits, key)
	return nil
}

func (st *Step) getNodeAttribute(key string, wait bool, reply func(string)) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if value, ok := st.nodeAttributes[key]; ok || !wait {
		reply(foundPMI2(value, ok))
	} else {
		put(&st.attributeWaits, key, append(st.attributeWaits[key], reply))
	}
}

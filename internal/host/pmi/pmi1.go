package pmi

import (
	"bufio"
	"fmt"
	"hash/fnv"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxLine bounds a greeting and a PMI request; a value has at most maxValue bytes.
	maxLine  = 4096
	maxValue = 1024
	// maxKeyBytes bounds what the ranks of one node may put.
	maxKeyBytes = 64 << 20

	mappingKey = "PMI_process_mapping"
)

// fields is a PMI request.
type fields map[string]string

func readLine(in *bufio.Reader) (fields, error) {
	line, err := in.ReadSlice('\n')
	if err != nil {
		return nil, err
	}
	request := fields{}
	for word := range strings.SplitSeq(strings.TrimRight(string(line), "\n"), " ") {
		key, value, _ := strings.Cut(word, "=")
		request[key] = value
	}
	return request, nil
}

// greetPMI reads the line with which a client of PMI_PORT names its rank.
func (s *Server) greetPMI(in *bufio.Reader) (*rank, func(*client) error) {
	request, err := readLine(in)
	if err != nil || request["cmd"] != "initack" {
		return nil, nil
	}
	id, _ := strconv.Atoi(request["pmiid"])
	return s.rankByID(id), func(c *client) error {
		_, err := fmt.Fprintf(c.conn, "cmd=initack\ncmd=set size=%d\ncmd=set rank=%d\ncmd=set debug=0\n",
			len(c.step.NodeOfRank), c.number)
		if err != nil {
			return err
		}
		return c.conversePMI()
	}
}

// conversePMI speaks PMI-1, in which a client may also ask for PMI-2.
func (c *client) conversePMI() error {
	for {
		request, err := readLine(c.in)
		if err != nil {
			return err
		}
		write, err := c.expectReply(maxLine)
		if err != nil {
			return err
		}
		switch {
		case request["mcmd"] == "spawn":
			return errSpawn
		case request["cmd"] == "abort":
			code, _ := strconv.Atoi(request["exitcode"])
			c.step.abort(c.number, code, abortCalled(code))
			write(nil)
		case request["cmd"] == "init" && request["pmi_version"] == "2":
			c.setInitialised(true)
			write([]byte("cmd=response_to_init rc=0 pmi_version=2 pmi_subversion=0\n"))
			err = c.conversePMI2()
		default:
			err = c.handlePMI1(request, func(reply string) { write([]byte("cmd=" + reply + "\n")) })
		}
		if err != nil {
			return err
		}
	}
}

func (c *client) handlePMI1(request fields, reply func(string)) error {
	st := c.step
	switch command := request["cmd"]; command {
	case "init":
		c.setInitialised(true)
		reply("response_to_init pmi_version=1 pmi_subversion=1 rc=0")
	case "get_maxes":
		reply(fmt.Sprintf("maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=%d", maxValue))
	case "get_appnum":
		reply("appnum rc=0 appnum=0")
	case "get_universe_size":
		reply(fmt.Sprintf("universe_size rc=0 size=%d", len(st.NodeOfRank)))
	case "get_my_kvsname":
		st.expectMPICHSegments()
		reply("my_kvsname rc=0 kvsname=" + string(st.name))
	case "put":
		if err := st.putKey(request["key"], request["value"]); err != nil {
			return err
		}
		reply("put_result rc=0")
	case "get":
		if value, ok := st.getKey(request["key"]); ok {
			reply("get_result rc=0 value=" + value)
		} else {
			reply("get_result rc=1 msg=key_not_found")
		}
	case "barrier_in":
		c.enterFence(fenceID{}, func(int) { reply("barrier_out rc=0") })
	case "finalize":
		c.setInitialised(false)
		reply("finalize_ack rc=0")
	case "publish_name", "unpublish_name", "lookup_name":
		reply(strings.TrimSuffix(command, "_name") + "_result rc=1 info=failed msg=not_supported")
	default:
		return refusal(fmt.Sprintf("the PMI request %q is not supported", command))
	}
	return nil
}

// expectMPICHSegments notes the shared memory that a killed MPICH 5 leaves behind.
// It is named by a hash of the step's name and by the node's place in the step.
func (st *Step) expectMPICHSegments() {
	hash := fnv.New32a()
	hash.Write([]byte(st.name))
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, kind := range []string{"shm", "vci"} {
		path := fmt.Sprintf("/dev/shm/mpich_%s_%x_%d", kind, hash.Sum32(), st.Node)
		if !slices.Contains(st.leftovers, path) {
			st.leftovers = append(st.leftovers, path)
		}
	}
}

// chargeKey counts a key against the node's allowance. The lock is held.
func (st *Step) chargeKey(key, value string) error {
	const overhead = 64
	st.keyBytes += len(key) + len(value) + overhead
	if st.keyBytes > maxKeyBytes {
		return refusal(fmt.Sprintf("the ranks of one node have put over %d MiB of PMI keys", maxKeyBytes>>20))
	}
	return nil
}

func (st *Step) putKey(key, value string) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	if err := st.chargeKey(key, value); err != nil {
		return err
	}
	put(&st.keys, key, value)
	st.newKeys = append(st.newKeys, pair{[]byte(key), []byte(value)})
	return nil
}

func (st *Step) getKey(key string) (string, bool) {
	if key == mappingKey {
		return st.mapping()
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	value, ok := st.keys[key]
	return value, ok
}

// processMapping describes where ranks are, as blocks of (first node, nodes, ranks
// on each). The list repeats until the ranks run out, so one period of it is enough.
func processMapping(nodeOfRank []int) string {
	nodes := nodeOfRank[:period(nodeOfRank)]
	runAt := func(i int) (n int) {
		for i+n < len(nodes) && nodes[i+n] == nodes[i] {
			n++
		}
		return n
	}
	var mapping strings.Builder
	for i := 0; i < len(nodes); {
		first, each, count := nodes[i], runAt(i), 0
		for i < len(nodes) && nodes[i] == first+count && runAt(i) == each {
			i, count = i+each, count+1
		}
		fmt.Fprintf(&mapping, ",(%d,%d,%d)", first, count, each)
	}
	return "(vector" + mapping.String() + ")"
}

// period is the length of the shortest start of s whose repetition gives s.
func period(s []int) int {
	border := make([]int, len(s)+1) // of each prefix, as in Knuth-Morris-Pratt
	for i, k := 1, 0; i < len(s); i++ {
		for k > 0 && s[i] != s[k] {
			k = border[k]
		}
		if s[i] == s[k] {
			k++
		}
		border[i+1] = k
	}
	return len(s) - border[len(s)]
}

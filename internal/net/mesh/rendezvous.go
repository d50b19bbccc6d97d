package mesh

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// A Rendezvous is the folder through which a queue and its pilots find each other, on a file system that they share.
// Only their owner can enter it, and that is what lets a pilot join with no token typed by hand.
type Rendezvous string

// RendezvousOf returns that of a queue.
func RendezvousOf(queue home.Home) Rendezvous { return Rendezvous(queue.Path("pilots")) }

// Path names a file in the folder.
func (r Rendezvous) Path(name string) string { return filepath.Join(string(r), name) }

// Write replaces a file in the folder with some JSON.
func (r Rendezvous) Write(name string, value any) error {
	data, err := json.Marshal(value)
	if err := errors.Join(err, os.MkdirAll(string(r), 0o700)); err != nil {
		return err
	}
	return home.WriteFile(r.Path(name), data)
}

// Read is the reverse of Write.
func (r Rendezvous) Read(name string, value any) error {
	data, err := os.ReadFile(r.Path(name))
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%s is damaged: %w", r.Path(name), err)
	}
	return nil
}

// Contact is all that a pilot needs to join a queue.
type Contact struct {
	Version   string   `json:"version"`
	Addresses []string `json:"addresses"`
	Token     string   `json:"token"`
}

// The files that both sides know.
const (
	contactFile = "contact.json"
	troubleFile = "trouble"
	lastReports = ".reports"
)

// Contact returns what the queue last published.
func (r Rendezvous) Contact() (c Contact, err error) {
	err = r.Read(contactFile, &c)
	return c, err
}

// Publish tells pilots where the queue is now.
func (r Rendezvous) Publish(c Contact) error { return r.Write(contactFile, c) }

// Trouble is why the last pilot that tried could not join, or empty.
func (r Rendezvous) Trouble() string {
	text, _ := os.ReadFile(r.Path(troubleFile)) // as a rule there is none
	return strings.TrimSpace(string(text))
}

// SetTrouble records that, where the folder can be reached. The pilot's output has it too.
func (r Rendezvous) SetTrouble(text string) {
	if text == "" {
		_ = os.Remove(r.Path(troubleFile))
	} else {
		_ = home.WriteFile(r.Path(troubleFile), []byte(text+"\n"))
	}
}

// LastReports returns what a host has left, or nil.
func (r Rendezvous) LastReports(host string) *hostpb.LastReports {
	last := &hostpb.LastReports{}
	if data, err := os.ReadFile(r.Path(host + lastReports)); err != nil || proto.Unmarshal(data, last) != nil {
		return nil
	}
	return last
}

// SetLastReports replaces that, or with nil removes it.
func (r Rendezvous) SetLastReports(host string, last *hostpb.LastReports) error {
	if last == nil {
		if err := os.Remove(r.Path(host + lastReports)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	data, err := proto.Marshal(last)
	if err != nil {
		return err
	}
	return home.WriteFile(r.Path(host+lastReports), data)
}

// HostsWithLastReports lists the hosts that have left any.
func (r Rendezvous) HostsWithLastReports() (hosts []string) {
	entries, _ := os.ReadDir(string(r)) // with no folder there are none
	for _, entry := range entries {
		if host, is := strings.CutSuffix(entry.Name(), lastReports); is {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

// LocalAddresses lists where other machines might reach a port of this one. Which network they share with it is not known, and
// its name may be one that they cannot look up.
func LocalAddresses(port string) (addresses []string) {
	all, _ := net.InterfaceAddrs() // with none, there is only loopback
	for _, a := range all {
		if network, ok := a.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
			addresses = append(addresses, net.JoinHostPort(network.IP.String(), port))
		}
	}
	if len(addresses) == 0 {
		return []string{net.JoinHostPort("127.0.0.1", port)}
	}
	return addresses
}

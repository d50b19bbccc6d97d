// Package mesh is how the hosts of a site talk to each other: mutual TLS 1.3, on one port of each. Package auth says what a
// certificate means, and package gateway is the port for callers from outside.
//
// A host joins once, with a token, and gets a certificate that names it and its roles (join.go). That, its key, and the roster
// of controllers are its Identity, which it keeps on disk (identity.go) and renews (upkeep.go). From the roster it learns
// whom to stop trusting: a host that is revoked, or an authority that is replaced (trust.go).
//
// A host follows every controller, so that it knows at once which one leads (controllers.go). Three things go to the leader:
//
//   - The calls of users' commands (relay.go). The agent adds a header with the uid that the kernel gave it. The leader believes
//     that as far as the host's roles allow.
//   - The keeper's link of orders and reports (link.go).
//   - The host's own calls, such as for a new certificate.
//
// A step's traffic never passes through a controller, so it goes on while there is none. For srun on a login host:
//
//	srun --unix--> its agent --TLS--> the first node's agent --unix--> keeper
//
// That is a tunnel (tunnel.go). The far agent opens it only for a grant: a note, signed by the leader, of a run's owner and
// hosts. A host keeps the grants of its own runs (runs.go), and asks the leader for others.
//
// The controllers' Raft traffic uses the same port (raft.go).
package mesh

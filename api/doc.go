// Package api is the one schema that the commands, the agents, the log and the
// JSON API share. The Go code is generated from the .proto files by ./generate.
package api

// Package api is Sluice's public schema: what the commands and the JSON API send and receive.
// The Go code is generated from the .proto files by internal/pb/generate.
package api

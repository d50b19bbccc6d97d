package node

// ShutDown is the reason of a node that is drained because its host was shut down. It ends when the host is back.
const ShutDown = "Host shut down"

// ShutDownCause is why the jobs on such a node ended.
func ShutDownCause(host string) string { return host + " was shut down while the job ran" }

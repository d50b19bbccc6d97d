// Package container runs a step's tasks in a container, as the job's user and with no daemon.
//
// A runtime such as runc normally stays between its caller and the container's process. Then a task would get some signals
// twice, lose the difference between an exit code and a signal, and have a user namespace of its own, which stops MPI ranks
// from reading each other's memory. So the runtime only builds the container, once for the step on each node, and each task
// enters it on its way to exec:
//
//  1. The image is put in the user's cache (image.go, cache.go). The step's first node fetches it (registry.go), and the others
//     read it from that one (peers.go).
//  2. A setup process (setup.go), in a new user namespace, mounts an overlay on the image, and has the runtime create a
//     container there from an OCI spec (spec.go, cdi.go). It leaves a holder in the container's mount namespace, and a user
//     namespace in which the user has the right id. The runtime's own process is killed without ever having started.
//  3. Each task runs nsenter, which joins the holder's two namespaces and becomes the program. So the step helper is still its
//     parent, and its pid, terminal, limits, CPUs and descriptors are as they would be outside.
//
// A container gives a job other files. It is no barrier: the network, the processes and the devices are the host's.
// A SIF file is the exception to all of this, as each task runs Apptainer (apptainer.go).
package container

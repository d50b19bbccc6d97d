package api

// Version is Sluice's own release.
const Version = "0.2.0-dev"

// WireVersion changes when a peer of the previous version could misread a message.
const WireVersion = 1

// ContainerWireVersion is stated in place of WireVersion by a call that asks for a container. Release 0.1.0 would ignore that
// field and run the program on the host, and this makes it refuse the call instead.
const ContainerWireVersion = 2

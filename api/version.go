package api

// Version is Sluice's own release.
const Version = "0.2.0-dev"

// WireVersion changes when a peer of the previous version could misread a message.
const WireVersion = 1

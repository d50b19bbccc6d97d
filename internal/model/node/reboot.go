package node

import "github.com/sluice-hpc/sluice/api"

// RebootFailed begins the reason of a node whose RebootProgram has failed.
const RebootFailed = "RebootProgram failed: "

// DefaultResumeTimeout is in seconds.
const DefaultResumeTimeout = 60

// Rebooting reports whether a node's host has been told to reboot, and is still expected back.
func Rebooting(r *api.Reboot) bool { return r.GetIssued() != 0 && !r.TimedOut }

// AwaitsReboot reports whether a node is to be rebooted once its jobs have ended.
func AwaitsReboot(r *api.Reboot) bool { return r != nil && r.Issued == 0 }

// NextState is Slurm's word for what becomes of a node after its reboot, or empty if it stays as it is.
func NextState(r *api.Reboot) string {
	switch r.GetNext() {
	case api.AfterReboot_REBOOT_RESUME:
		return "RESUME"
	case api.AfterReboot_REBOOT_UNDRAIN:
		return "UNDRAIN"
	case api.AfterReboot_REBOOT_DOWN:
		return "DOWN"
	}
	return ""
}

package scontrol

import (
	"context"

	"github.com/sluice-hpc/sluice/internal/slurm/nodeedit"
)

func (s *session) reboot(ctx context.Context, words []string) error {
	request, err := nodeedit.ParseReboot(words)
	if err != nil {
		return s.reportSyntax(err)
	}
	if _, err := s.cluster.Sluice().UpdateNodes(ctx, request); err != nil {
		return s.Report("scontrol_reboot_nodes error:", err)
	}
	return nil
}

func (s *session) cancelReboot(ctx context.Context, words []string) error {
	if len(words) == 0 {
		return s.refuse("missing argument for keyword:cancel_reboot")
	}
	return s.updateNodes(ctx, words[0], []string{"State=CANCEL_REBOOT"})
}

func (s *session) power(ctx context.Context, words []string) error {
	request, err := nodeedit.ParsePower(words)
	if err != nil {
		return s.reportSyntax(err)
	}
	if _, err := s.cluster.Sluice().UpdateNodes(ctx, request); err != nil {
		return s.Report("scontrol_power_nodes error: ", err)
	}
	return nil
}

package leader

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func TestNoHostIsBlamedWhileTheControllerIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 30 * time.Second
		ended, end := context.WithCancel(t.Context())
		end() // so that the hosts' own timers do nothing
		var behind time.Time
		l := &Leader{log: slog.New(slog.DiscardHandler), ctx: ended, hostTimeout: timeout, hosts: map[string]*host{}}
		l.lastBehind = func() time.Time { return behind }
		l.expect("waiting")
		for range 3 {
			behind = time.Now().Add(time.Second)
			time.Sleep(timeout)
			if l.overdue("waiting") {
				t.Fatal("a host was blamed for a time in which it could not be heard")
			}
		}
		time.Sleep(timeout)
		if !l.overdue("waiting") {
			t.Error("a host was not blamed for a whole timeout in which the controller kept up")
		}
	})
}

func TestReportsHaveTheControllerCheckItsPace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var checks atomic.Int32
		l := &Leader{hosts: map[string]*host{}, lastBehind: func() (never time.Time) { checks.Add(1); return never }}
		for range 3 {
			for range 100 {
				l.hear(t.Context(), "n1", &hostpb.Report{})
			}
			time.Sleep(2 * stall)
		}
		if checks.Load() != 3 {
			t.Errorf("three bursts of reports caused %d checks", checks.Load())
		}
	})
}

func TestNoHostIsBlamedForTheControllersStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := &api.Config{Mode: api.Mode_SITE, NodePolicy: &api.NodePolicy{Timeout: 300}}
		l := &Leader{log: slog.New(slog.DiscardHandler), ctx: t.Context(), hostTimeout: hostTimeout(cfg)}
		now := time.Now()
		l.hosts = map[string]*host{
			"silent": {deadline: now}, "heard": {deadline: now.Add(time.Second)}, "unheard": {deadline: now.Add(-time.Minute)},
		}
		if !l.overdue("silent") || l.overdue("heard") {
			t.Error("a timer that is on time must blame the silent host alone")
		}
		if l.overdue("unheard") || l.overdue("silent") {
			t.Error("a host was blamed after a timer was a minute late")
		}
		for name, h := range l.hosts {
			if !h.timeout.Stop() || h.deadline.Sub(now) != 300*time.Second {
				t.Errorf("%s has until %v", name, h.deadline)
			}
		}
	})
}

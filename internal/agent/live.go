package agent

import (
	"context"
	"errors"

	"go.uber.org/zap"

	"nodeagent/internal/apply/cluster"
	"nodeagent/internal/apply/disks"
	"nodeagent/internal/apply/etcd"
	"nodeagent/internal/apply/machine"
	"nodeagent/internal/gather/host"
	"nodeagent/internal/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/systemd"
	"nodeagent/internal/verify/health"
)

// live is the machine that the agent runs on.
type live struct {
	log      *zap.Logger
	systemd  systemd.Manager
	versions host.Versions
}

func liveMachine(log *zap.Logger) Machine {
	l := &live{log: log}
	return Machine{
		Live: true, Clock: systemClock{}, Units: &l.systemd, Host: l, Etcd: l,
		Health:  func(n state.Node) health.Source { return &health.Checker{Node: n, Systemd: &l.systemd} },
		Cluster: func(n state.Node) Cluster { return &cluster.Client{Node: n} },
	}
}

func (*live) Facts() plan.Host { return host.Facts("") }

func (l *live) Version(ctx context.Context, kubelet string) (kube.Version, error) {
	if kubelet == "" {
		return kube.Version{Guess: true}, nil
	}
	return l.versions.Of(ctx, kubelet)
}

func (l *live) SurveyDisks(ctx context.Context, layout disks.Layout, trustNonzero bool) (disks.Work, error) {
	return disks.Preparer{Log: l.log, Systemd: &l.systemd, TrustNonzero: trustNonzero}.Survey(ctx, layout)
}

func (*live) HasFirewall(ctx context.Context, nft string) bool { return machine.HasFirewall(ctx, nft) }

func (*live) LoadFirewall(ctx context.Context, nft string) error {
	return machine.LoadFirewall(ctx, nft)
}

func (*live) PrepareKernel(ctx context.Context, modules []string, sysctls map[string]string) []error {
	return machine.PrepareKernel(ctx, modules, sysctls)
}

func (*live) ImportImage(ctx context.Context, tools plan.Tools, archive string) error {
	return machine.ImportImage(ctx, tools, archive)
}

func (l *live) RemovePods(ctx context.Context, kubeProxy string) error {
	if err := l.systemd.Start(ctx, plan.Containerd); err != nil {
		return err
	}
	_, _ = l.systemd.Settle(ctx, plan.Containerd) // if it does not start, RemovePods says so
	for _, fault := range machine.RemovePods(ctx, l.log, kubeProxy) {
		l.log.Warn("left until the next reboot: " + fault.Error())
	}
	return errors.Join(l.systemd.Stop(ctx, plan.Containerd), machine.ClearKubeletDir())
}

func (*live) Console(line string) { machine.Console(line) }

func (l *live) Enter(ctx context.Context, self string, members []string) error {
	return etcd.Enter(ctx, l.log, self, members)
}

func (*live) BackUp(
	ctx context.Context, b state.Backups, host string, occasion etcd.Occasion, serving bool,
) (string, error) {
	return etcd.Backups(b).Take(ctx, host, occasion, serving)
}

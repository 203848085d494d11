package agent

import (
	"context"
	"time"

	"nodeagent/internal/apply/addons"
	"nodeagent/internal/apply/disks"
	"nodeagent/internal/apply/etcd"
	"nodeagent/internal/gather/host"
	"nodeagent/internal/kube"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/reconcile"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/rootfs"
	"nodeagent/internal/sys/systemd"
	"nodeagent/internal/text/problem"
	"nodeagent/internal/verify/health"
)

// inertMachine is that of a directory. Nothing runs there and it has no
// cluster, so it does nothing, and a guard that asks it finds no objection.
func inertMachine(root rootfs.FS) Machine {
	return Machine{
		Clock: systemClock{}, Units: noUnits{}, Host: noHost{root}, Etcd: noEtcd{},
		Health:  func(state.Node) health.Source { return noHealth{} },
		Cluster: func(state.Node) Cluster { return noCluster{} },
	}
}

// noUnits has units that are neither running nor stopped.
type noUnits struct{}

func (noUnits) States(_ context.Context, names ...string) ([]systemd.State, error) {
	states := make([]systemd.State, len(names))
	for i, name := range names {
		states[i].Name = name
	}
	return states, nil
}

func (noUnits) Started(context.Context, string) (time.Time, error) { return time.Time{}, nil }
func (noUnits) Exit(context.Context, string) (string, int)         { return "", 0 }
func (noUnits) Outdated(context.Context, string) bool              { return false }
func (noUnits) Start(context.Context, string) error                { return nil }
func (noUnits) Restart(context.Context, string) error              { return nil }
func (noUnits) Stop(context.Context, string) error                 { return nil }
func (noUnits) Reload(context.Context) error                       { return nil }
func (noUnits) Refresh(context.Context, ...string) error           { return nil }

type noHost struct{ root rootfs.FS }

func (h noHost) Facts() plan.Host { return host.Facts(h.root) }

// SurveyDisks cannot look at a disk, so its tasks are only words.
func (noHost) SurveyDisks(_ context.Context, layout disks.Layout, _ bool) (disks.Work, error) {
	work := disks.Work{Layout: layout}
	for _, v := range layout {
		what := "format " + v.Device + " if it is blank, and mount it at " + v.Dir
		work.Mount = append(work.Mount, disks.Task{Action: plan.Action{Step: step.Disks, What: what}})
	}
	return work, nil
}

func (noHost) Version(context.Context, string) (kube.Version, error)              { return kube.Version{}, nil }
func (noHost) HasFirewall(context.Context, string) bool                           { return true }
func (noHost) LoadFirewall(context.Context, string) error                         { return nil }
func (noHost) PrepareKernel(context.Context, []string, map[string]string) []error { return nil }
func (noHost) ImportImage(context.Context, plan.Tools, string) error              { return nil }
func (noHost) RemovePods(context.Context, string) error                           { return nil }
func (noHost) Console(string)                                                     {}

type noEtcd struct{}

func (noEtcd) Enter(context.Context, string, []string) error { return nil }

func (noEtcd) BackUp(context.Context, state.Backups, string, etcd.Occasion, bool) (string, error) {
	return "", errNoEtcd()
}

func errNoEtcd() error {
	return problem.New(problem.Place{},
		"backup runs on a master that has booted and has its own etcd, and this host is none")
}

type noHealth struct{}

func (noHealth) Check(context.Context, state.Goal) (health.Report, error) {
	return health.Report{}, nil
}
func (noHealth) LastError(context.Context, string) string { return "" }
func (noHealth) Close()                                   {}

type noCluster struct{}

func (noCluster) VersionFor(context.Context, *plan.Plan) kube.Version  { return kube.Version{} }
func (noCluster) Version(context.Context) kube.Version                 { return kube.Version{} }
func (noCluster) Drain(context.Context) reconcile.Drain                { return reconcile.Drain{Absent: true} }
func (noCluster) TryLogin(context.Context, *plan.Plan) reconcile.Login { return reconcile.Login{} }
func (noCluster) CanJoin(context.Context) error                        { return nil }
func (noCluster) ControllersRun(context.Context) error                 { return nil }
func (noCluster) Keep(context.Context, []plan.Object) error            { return nil }
func (noCluster) ApplyAddons(context.Context, *addons.Queue) error     { return nil }
func (noCluster) Close()                                               {}

func (noCluster) Relabel(context.Context, map[string]string, map[string]string) error { return nil }

func (noCluster) UpdateTurns(context.Context, func(reconcile.TurnsAt) (reconcile.Turns, error)) error {
	return nil
}

package agent

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"nodeagent/internal/apply/machine"
	"nodeagent/internal/apply/motd"
	"nodeagent/internal/apply/release"
	"nodeagent/internal/gather/host"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/sys/await"
	"nodeagent/internal/units"
)

// Reset stops the units and removes what the agent made. It returns the places
// of the etcd data and keys that it kept.
func (a *Agent) Reset(ctx context.Context, deleteData bool) (kept []string, err error) {
	if err := a.stopDaemon(ctx); err != nil {
		return nil, err
	}
	lock, err := state.Acquire(ctx, a.Root, a.Log)
	if err != nil {
		return nil, err
	}
	defer lock.Release()
	if err := a.recover(ctx); err != nil {
		return nil, err
	}
	st, err := state.Load(a.Root)
	if err != nil {
		return nil, fmt.Errorf("%w, so it is not known what to remove; run nodeagent boot first", err)
	}
	if err := a.stopEverything(ctx, st); err != nil {
		return nil, err
	}
	if kept, err = a.resetData(st, deleteData); err != nil {
		return nil, err
	}
	if backups := st.Node.Backups; backups != nil && a.Root.Exists(backups.Dir) {
		a.Log.Warn("etcd's snapshots are never deleted; they are in " + backups.Dir)
	}
	return kept, a.removeFiles(ctx, st)
}

// stopDaemon keeps the daemon from booting the node again at once.
func (a *Agent) stopDaemon(ctx context.Context) error {
	pid := state.Daemon(a.Root)
	if pid == 0 {
		return nil
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		return err
	}
	return await.Wait{Log: a.Log, What: "the daemon to stop", Pace: await.Every(20 * time.Millisecond)}.Until(ctx, func(context.Context) error {
		if state.Daemon(a.Root) == pid {
			return await.NotYet("process %d", pid)
		}
		return nil
	})
}

func (a *Agent) stopEverything(ctx context.Context, st *state.State) error {
	if err := a.stopUnits(ctx, st); err != nil || !a.Root.Live() || st.Current == 0 {
		return err
	}
	if err := errors.Join(a.Systemd.Stop(ctx, plan.Script), a.Systemd.Stop(ctx, plan.Guard), a.Systemd.Start(ctx, plan.Containerd)); err != nil {
		return err
	}
	_, _ = a.Systemd.Settle(ctx, plan.Containerd) // if it does not start, RemovePods says so
	proxy := ""
	if g, err := state.LoadGeneration(a.Root, st.Current); err == nil && slices.Contains(st.Node.Names(), plan.Proxy) {
		proxy = host.Find(a.Root, "kube-proxy", a.kubeDirs(a.resolve(ctx, g.Snapshot, g.Steps), g.Steps)...)
	}
	for _, fault := range machine.RemovePods(ctx, a.Log, proxy) {
		a.Log.Warn("left until the next reboot: " + fault.Error())
	}
	return errors.Join(a.Systemd.Stop(ctx, plan.Containerd), machine.ClearKubeletDir())
}

func (a *Agent) resetData(st *state.State, deleteData bool) (kept []string, err error) {
	_, onDisk := st.Files[units.Path(units.MountName(plan.MasterMount))]
	for _, home := range []master.Home{master.HomeOn(false), master.HomeOn(true)} {
		_, ours := st.Files[home.VersionFile()]
		switch {
		case !ours && !a.Root.Exists(home.VersionFile()): // it is not the agent's
		case a.hasData(home) && !deleteData:
			kept = append(kept, home.Data, home.Keys)
			if onDisk == (home.Mount != "") {
				err = errors.Join(err, a.keepKeys(home))
			}
		default:
			err = errors.Join(err, a.Root.RemoveAll(home.Data+"/member"), a.Root.RemoveAll(home.Keys))
		}
	}
	return kept, err
}

func (a *Agent) removeFiles(ctx context.Context, st *state.State) error {
	var doomed, mounts []string
	if g, err := state.LoadGeneration(a.Root, st.Current); err == nil { // a release that the kube-env does not name is the image's
		for _, r := range release.Wanted(a.resolve(ctx, g.Snapshot, g.Steps).Settings) {
			doomed = append(doomed, string(r.Store))
		}
		doomed = append(doomed, plan.KubeletPKIDir, plan.KubeletKubeconfig)
	}
	for name := range st.Files {
		if path.Dir(name) == plan.UnitDir && strings.HasSuffix(name, ".mount") && a.Root.Live() {
			mounts = append(mounts, path.Base(name))
		}
	}
	for _, name := range slices.Backward(slices.Sorted(slices.Values(mounts))) {
		if err := a.Systemd.Stop(ctx, name); err != nil {
			return err
		}
	}
	if err := errors.Join(a.withdraw(ctx, st, step.All()), motd.Set(a.Root, "")); err != nil {
		return err
	}
	for _, dir := range []string{plan.StateDir, state.RunDir(a.Root)} {
		entries, err := a.Root.List(dir, "*")
		if err != nil {
			return err
		}
		// What is left of the keys is to be kept.
		doomed = append(doomed, slices.DeleteFunc(entries, func(name string) bool { return strings.HasPrefix(name, master.HomeOn(false).Keys) })...)
	}
	for _, name := range append(doomed, a.MetricsFile) {
		if name != "" {
			if err := a.Root.RemoveAll(name); err != nil {
				return err
			}
		}
	}
	for _, dir := range slices.Backward(slices.Sorted(slices.Values(append(st.Dirs, plan.StateDir, state.RunDir(a.Root))))) {
		if name, err := a.Root.Entry(dir); err == nil {
			_ = syscall.Rmdir(name) // one that holds something else stays
		}
	}
	return nil
}

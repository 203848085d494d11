package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/config/kube"
	"nodeagent/internal/etcd"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/motd"
	"nodeagent/internal/host/release"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/render/master"
	"nodeagent/internal/state"
	"nodeagent/internal/state/store"
	"nodeagent/internal/units"
)

// Reset stops the units and removes what the agent made. It returns the places
// of the etcd data and keys that it kept.
func (a *Agent) Reset(ctx context.Context, deleteData bool) (kept []string, err error) {
	if err := a.stopDaemon(ctx); err != nil {
		return nil, err
	}
	lock, err := store.Acquire(ctx, a.Root, a.Log)
	if err != nil {
		return nil, err
	}
	defer lock.Release()
	if err := a.recover(ctx); err != nil {
		return nil, err
	}
	st, err := store.Load(a.Root)
	if err != nil && (!errors.Is(err, state.ErrCorrupt) || st.Rebuilt) { // else it is the spare copy
		return nil, fmt.Errorf("%w, so it is not known what to remove; run nodeagent boot first", err)
	}
	if err := a.stopEverything(ctx, st); err != nil {
		return nil, err
	}
	kept, err = a.resetData(st, deleteData)
	if err != nil {
		return nil, err
	}
	if backups := st.Node.Backups; backups != nil && a.Root.Exists(backups.Dir) {
		a.Log.Warn("etcd's snapshots are never deleted; they are in " + backups.Dir)
	}
	return kept, a.removeFiles(ctx, st)
}

// stopDaemon keeps the daemon from booting the node again at once.
func (a *Agent) stopDaemon(ctx context.Context) error {
	pid := store.Daemon(a.Root)
	if pid == 0 {
		return nil
	}
	if err := syscall.Kill(pid, syscall.SIGTERM); err != nil {
		return err
	}
	wait := await.Wait{Log: a.Log, What: "the daemon to stop", Pace: await.Every(20 * time.Millisecond)}
	return wait.Until(ctx, func(context.Context) error {
		if store.Daemon(a.Root) == pid {
			return await.NotYet("process %d", pid)
		}
		return nil
	})
}

func (a *Agent) stopEverything(ctx context.Context, st *state.State) error {
	if err := a.stopUnits(ctx, st); err != nil || st.Current == 0 {
		return err
	}
	if err := errors.Join(a.Units.Stop(ctx, plan.Script), a.Units.Stop(ctx, plan.Guard)); err != nil {
		return err
	}
	proxy, tools := "", plan.Tools{}
	g, err := store.Generation(a.Root, st.Current)
	if err == nil && g.Plan != nil {
		tools = g.Plan.Tools
	}
	if err == nil && slices.Contains(st.Node.Names(), plan.Proxy) {
		r := a.renderer()
		proxy = facts.Find(a.Root, string(kube.Proxy), r.kubeDirs(r.resolve(ctx, g.Input, g.Steps), g.Steps)...)
	}
	return a.Host.RemovePods(ctx, tools, proxy)
}

func (a *Agent) resetData(st *state.State, deleteData bool) (kept []string, err error) {
	_, onDisk := st.Files[units.Path(units.MountName(plan.MasterMount))]
	for _, home := range []master.Home{master.HomeOn(false), master.HomeOn(true)} {
		_, ours := st.Files[home.VersionFile()]
		stored, _ := a.renderer().readHome(home) // then all copies are dismissed
		// Where the data has been lost, its snapshots still need the keys.
		hadData := stored.HasData || (isInhabited(a.Root, home) && len(stored.ClusterIdentity().Invariants.EtcdServers) == 0)
		switch {
		case !ours && !a.Root.Exists(home.VersionFile()): // it is not the agent's
		case hadData && !deleteData:
			kept = append(kept, home.Data, home.Keys)
			if onDisk == (home.Mount != "") {
				err = errors.Join(err, a.keepKeys(home))
			}
		default:
			err = errors.Join(err, etcd.Store{Root: a.Root, Data: home.Data}.Delete(), a.Root.RemoveAll(home.Keys))
		}
		if deleteData && (onDisk == (home.Mount != "") || stored.HasData) {
			err = errors.Join(err, a.dismissCopies(st, stored))
		}
	}
	return kept, err
}

// dismissCopies lets the next boot found the cluster anew, whatever snapshots there are now.
// Those of another cluster than the one whose data is deleted still count for that one.
func (a *Agent) dismissCopies(st *state.State, deleted master.Stored) (err error) {
	noted, _ := a.Root.ReadFile(a.backupsNote()) // only a master that waits has one
	waitedFor, bucket, _ := strings.Cut(string(noted), "\n")
	dirs := []string{deleted.Backups, waitedFor}
	if b := st.Node.Backups; b != nil {
		dirs, bucket = append(dirs, b.Dir), cmp.Or(bucket, b.Bucket)
	}
	lineage := deleted.ClusterIdentity()
	keys := policy.Keys{Authorities: append(lineage.Authorities, deleted.Signer()), Encryption: deleted.Encryption()}
	which := func(c policy.Contents) bool { return !deleted.HasData || keys.Own(c) }
	for _, dir := range dirs {
		files := etcd.Store{
			Root: a.Root, Data: deleted.Data, Backups: dir, Prefix: plan.Invariants(lineage.Invariants).EtcdPrefix(),
		}
		dismiss := func() error {
			if bucket == "" {
				return files.Dismiss(which)
			}
			return errors.Join(files.Dismiss(which), files.Record(a.bucketDismissal()))
		}
		if dir != "" && dismiss() != nil { // the snapshots are on a mount that is read-only
			files.Keys = deleted.Keys
			err = errors.Join(err, dismiss())
		}
	}
	return err
}

func (a *Agent) removeFiles(ctx context.Context, st *state.State) error {
	var doomed, mounts []string
	if g, err := store.Generation(a.Root, st.Current); err == nil {
		// A release that the kube-env does not name is the image's.
		for _, r := range release.Wanted(a.renderer().resolve(ctx, g.Input, g.Steps).Settings) {
			doomed = append(doomed, string(r.Store))
		}
		doomed = append(doomed, plan.KubeletPKIDir, plan.KubeletKubeconfig)
	}
	for name := range st.Files {
		if path.Dir(name) == plan.UnitDir && strings.HasSuffix(name, ".mount") {
			mounts = append(mounts, path.Base(name))
		}
	}
	for _, name := range slices.Backward(slices.Sorted(slices.Values(mounts))) {
		if err := a.Units.Stop(ctx, name); err != nil {
			return err
		}
	}
	if err := errors.Join(a.withdraw(ctx, st, step.All()), motd.Set(a.Root, "")); err != nil {
		return err
	}
	for _, dir := range []string{plan.StateDir, store.RunDir(a.Root)} {
		entries, err := a.Root.List(dir, "*")
		if err != nil {
			return err
		}
		// What is left of the keys is to be kept.
		doomed = append(doomed, slices.DeleteFunc(entries,
			func(name string) bool { return strings.HasPrefix(name, master.HomeOn(false).Keys) })...)
	}
	for _, name := range append(doomed, a.MetricsFile) {
		if name != "" {
			if err := a.Root.RemoveAll(name); err != nil {
				return err
			}
		}
	}
	dirs := append([]string{plan.StateDir, store.RunDir(a.Root)}, st.Dirs...)
	for _, dir := range slices.Backward(slices.Sorted(slices.Values(dirs))) {
		if name, err := a.Root.Entry(dir); err == nil {
			_ = syscall.Rmdir(name) // one that holds something else stays
		}
	}
	return nil
}

// Package provision gets a host what its plan depends on: a default route, its disks, and the Kubernetes release.
// It touches disks, the release directories, and the cloud's volume API.
package provision

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/config/settings"
	"nodeagent/internal/host/disks"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/host/release"
	"nodeagent/internal/host/rootfs"
	"nodeagent/internal/node/action"
	"nodeagent/internal/node/inventory"
	"nodeagent/internal/plan"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/source/fetch"
	"nodeagent/internal/units"
)

// dhcpTime is how long after power-on a machine may still be about to get a default route.
const dhcpTime = time.Minute

// Host is the machine's network and disks.
type Host interface {
	Facts() plan.Host
	SurveyDisks(ctx context.Context, layout disks.Layout, asked settings.Disks) (disks.Work, error)
}

// Config is what a Provisioner needs.
type Config struct {
	Log  *zap.Logger
	Root rootfs.FS
	// Live is false under --root.
	Live bool
	Host Host
	// Fetch connects through a proxy, with the VM's identity.
	Fetch func(settings.Proxy) *fetch.Client
	// Warm reports whether the VM is in its group's warm pool. It is nil if there is no metadata to ask.
	Warm func(context.Context) (bool, error)
}

// Provisioner returns the actions that provision one host.
type Provisioner struct{ config Config }

// New returns a provisioner.
func New(config Config) *Provisioner { return &Provisioner{config} }

// AwaitNetwork waits for a default route on a machine that has just started, because the plan takes its addresses and
// MTU from that route's interface.
func (p *Provisioner) AwaitNetwork(r inventory.Rendering) []action.Action {
	c := p.config
	early := func() bool { return facts.StartedWithin(c.Root, dhcpTime) }
	if r.Plan == nil || r.Host.MTU != 0 || !early() {
		return nil
	}
	return []action.Action{action.Quiet(func(ctx context.Context) error {
		return await.Retry(ctx, c.Log, "a default route", func(context.Context) error {
			if c.Host.Facts().MTU == 0 && early() {
				return await.NotYet("the host has none")
			}
			return nil
		})
	})}
}

// AwaitMasterDisk waits for the master's disk, and attaches its volume if the document names one.
func (p *Provisioner) AwaitMasterDisk(r inventory.Rendering) []action.Action {
	c := p.config
	if r.Plan == nil {
		return nil
	}
	device := disks.MasterDevice(c.Root, r.Settings)
	if device == "" || c.Root.Exists(device) {
		return nil
	}
	wait, volume := disks.Wait{Root: c.Root, Log: c.Log, Device: device}, r.Disks.Volume
	if volume == "" || !c.Live {
		return []action.Action{action.Quiet(wait.Run).In(step.Disks).EvenUnderRoot()}
	}
	wait.Attach = func(ctx context.Context) error {
		client := c.Fetch(r.Proxy)
		defer client.Close()
		return client.Attach(ctx, volume)
	}
	return []action.Action{action.Change("attach the volume "+volume, wait.Run).In(step.Disks)}
}

// AwaitWarmPool keeps a new VM from joining while its group holds it in reserve.
func (p *Provisioner) AwaitWarmPool() []action.Action {
	if p.config.Warm == nil {
		return nil
	}
	wait := await.Wait{Log: p.config.Log, What: "the VM to leave its group's warm pool", Pace: await.Every(time.Second)}
	return []action.Action{action.Quiet(func(ctx context.Context) error {
		return wait.Until(ctx, func(ctx context.Context) error {
			warm, err := p.config.Warm(ctx)
			if warm {
				return await.NotYet("it registers once it is in service")
			}
			return err
		})
	}).EvenUnderRoot()}
}

// SurveyDisks finds what has to be done to a rendering's disks. It changes nothing.
func (p *Provisioner) SurveyDisks(ctx context.Context, r inventory.Rendering) (disks.Work, error) {
	return p.config.Host.SurveyDisks(ctx, r.Layout, r.Disks)
}

// DiskTasks turns tasks into actions. around wraps each task.
func (p *Provisioner) DiskTasks(tasks []disks.Task, around func(do func() error) error) []action.Action {
	var actions []action.Action
	for _, task := range tasks {
		actions = append(actions, action.Change(task.What, func(ctx context.Context) error {
			return around(func() error {
				p.config.Log.Info(task.What, zap.String("task", task.What))
				return task.Do(ctx)
			})
		}).In(step.Disks))
	}
	return actions
}

// Downloads returns the actions that download the releases which the host lacks. around wraps each download.
func (p *Provisioner) Downloads(r inventory.Rendering, around func(do func() error) error) []action.Action {
	c := p.config
	var actions []action.Action
	for _, wanted := range r.Releases {
		if wanted.Present(c.Root) {
			continue
		}
		actions = append(actions, action.Change(wanted.Action().What, func(ctx context.Context) error {
			client := c.Fetch(r.Proxy)
			defer client.Close()
			return around(func() error { return wanted.Download(ctx, c.Root, client, c.Log) })
		}).In(step.Release).EvenUnderRoot())
	}
	return actions
}

// PruneReleases returns the action that deletes downloaded releases, except the current and the previous one.
// replaced is true if the plan makes another release the current one.
func (p *Provisioner) PruneReleases(replaced bool) action.Action {
	root := p.config.Root
	return action.Ensure(action.When(replaced, "delete any downloaded release but this one and the previous one"),
		func(context.Context) error {
			unit, _ := root.ReadFile(units.Path(plan.Kubelet)) // Without a unit, no release is in use.
			return errors.Join(release.Kubernetes.Prune(root, string(unit)), release.CNI.Prune(root, ""))
		}).EvenUnderRoot()
}

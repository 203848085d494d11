package agent

import (
	"context"
	"time"

	"go.uber.org/zap"

	"nodeagent/internal/await"
	"nodeagent/internal/host/disks"
	"nodeagent/internal/host/facts"
	"nodeagent/internal/plan/step"
	"nodeagent/internal/policy"
	"nodeagent/internal/source/fetch"
)

// These waits come before a plan is acted on.

// dhcpTime is how long after the machine's start it may still be about to get a default route.
const dhcpTime = time.Minute

// awaitNetwork is for a plan that has the address and MTU of that route's interface.
func (j *job) awaitNetwork() []action {
	early := func() bool { return facts.StartedWithin(j.Root, dhcpTime) }
	if j.rendered.plan == nil || j.rendered.Host.MTU != 0 || j.request.Intent == policy.Repair ||
		!j.target.Steps.Has(step.Services) || !early() {
		return nil
	}
	return []action{onHost(nil, func(ctx context.Context) error {
		return j.retry(ctx, "a default route", func(context.Context) error {
			if j.Host.Facts().MTU == 0 && early() {
				return await.NotYet("the host has none")
			}
			return nil
		})
	})}
}

// logFallbacks logs each fact that the running host did not supply, once for each input.
func (j *job) logFallbacks() {
	if !j.Root.Live() || j.rendered.plan == nil || !j.target.Steps.Has(step.Services) {
		return
	}
	for _, f := range facts.Fallbacks(j.Root, j.rendered.Host) {
		if !j.warned[f.Reason] {
			j.warned[f.Reason] = true
			j.Log.Warn("using a fallback for a host fact",
				zap.String("fact", f.Fact), zap.String("reason", f.Reason), zap.String("instead", f.Instead))
		}
	}
}

// awaitMasterDisk comes first, since what a disk needs shows only once it is there.
func (j *job) awaitMasterDisk() []action {
	if j.rendered.plan == nil || !j.target.Steps.Has(step.Disks) {
		return nil
	}
	device := disks.MasterDevice(j.Root, j.rendered.Settings)
	if device == "" || j.Root.Exists(device) {
		return nil
	}
	wait, volume := disks.Wait{Root: j.Root, Log: j.Log, Device: device}, j.rendered.Disks.Volume
	if volume == "" || !j.Live {
		return []action{{step: step.Disks, do: wait.Run}}
	}
	wait.Attach = func(ctx context.Context) error {
		client := fetch.New(j.Source, j.rendered.Proxy)
		defer client.Close()
		return client.Attach(ctx, volume)
	}
	return []action{{step: step.Disks, need: says("attach the volume " + volume), do: wait.Run}}
}

// awaitService keeps a new VM from joining while its group has it in reserve. Its release is downloaded by now.
func (j *job) awaitService() []action {
	if !j.target.Plan.Node.Fleet.DrainOnInterruption || j.state.Current != 0 || j.Source == nil {
		return nil
	}
	wait := await.Wait{Log: j.Log, What: "the VM to leave its group's warm pool", Pace: await.Every(time.Second)}
	return []action{{step: step.Services, do: func(ctx context.Context) error {
		return wait.Until(ctx, func(ctx context.Context) error {
			warm, err := j.Interruptions(j.Source).Warm(ctx)
			if warm {
				return await.NotYet("it registers once it is in service")
			}
			return err
		})
	}}}
}

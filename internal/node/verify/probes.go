package verify

import (
	"context"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/node/health"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan"
)

const (
	// probeTime allows for pulling the pause image.
	probeTime = time.Minute
	// probePatience is how long a failing probe is repeated, for example while a certificate awaits approval.
	probePatience = 15 * time.Second
)

// passingProbes returns those of a plan's probes that pass now.
func (v *Verifier) passingProbes(ctx context.Context, p *plan.Plan) []string {
	ctx, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	return slices.DeleteFunc(health.ProbesOf(p),
		func(probe string) bool { return v.health.RunProbe(ctx, probe, p) != nil })
}

// probe runs a probe until it passes, or until it has kept failing for as long as patience.
func (v *Verifier) probe(ctx context.Context, probe string, p *plan.Plan, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	began := time.Now()
	pace := func(waited time.Duration) time.Duration { return min(max(waited, 200*time.Millisecond), 2*time.Second) }
	wait := await.Wait{Log: v.log, What: "the check of " + probe + " to pass", Pace: pace}
	return wait.Until(ctx, func(ctx context.Context) error {
		switch err := v.health.RunProbe(ctx, probe, p); {
		case err == nil:
			v.passed = append(v.passed, probe)
			return nil
		case time.Since(began) >= patience:
			return await.Stop(err)
		default:
			return await.NotYet("%w", err)
		}
	})
}

// repeatProbes runs the probes that passed before the change.
func (v *Verifier) repeatProbes(ctx context.Context, c Change) error {
	for _, probe := range health.ProbesOf(c.Plan) {
		if slices.Contains(c.Verification.Goal.Checks, probe) {
			if err := v.probe(ctx, probe, c.Plan, probePatience); err != nil {
				return err
			}
		}
	}
	return nil
}

// Probe runs the probes whose recorded results may be out of date, and records and returns the results.
// restarted is true if this pass has restarted any unit. It returns an error only if ctx has ended.
func (v *Verifier) Probe(ctx context.Context, p *plan.Plan, restarted bool) (status.Probes, error) {
	before, results := status.ReadProbes(v.root), status.Probes{}
	for _, probe := range health.ProbesOf(p) {
		fault, ran := before[probe]
		results[probe] = ""
		if slices.Contains(v.passed, probe) || (ran && fault == "" && !restarted) {
			continue
		}
		patience := probePatience
		if probe == health.LogsServed && !p.Node.Dependencies.ServingCert { // A failure is then only a warning.
			patience = 0
		}
		if err := v.probe(ctx, probe, p, patience); ctx.Err() != nil {
			return nil, err
		} else if err != nil {
			results[probe] = err.Error()
		}
	}
	results.Write(v.root)
	return results, nil
}

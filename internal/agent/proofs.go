package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/node/health"
	"nodeagent/internal/node/status"
	"nodeagent/internal/plan"
	"nodeagent/internal/state"
)

const (
	// proofTime allows for the pull of a pause image.
	proofTime = time.Minute
	// proofPatience is how long one that fails is made again, as when a certificate awaits its approval.
	proofPatience = 15 * time.Second
)

// provenBefore returns the proofs that the current generation passes, and that a change must then pass too.
func (j *job) provenBefore(ctx context.Context, source health.Source, attained state.Goal) []string {
	if j.current == nil || j.current.Plan == nil || !attained.Has(plan.Containerd) || j.previewing {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, proofPatience)
	defer cancel()
	return slices.DeleteFunc(health.ProbesOf(j.current.Plan),
		func(proof string) bool { return source.RunProbe(ctx, proof, j.current.Plan) != nil })
}

// prove makes a proof until it passes, or has kept failing for as long as it has patience.
func (s *starter) prove(ctx context.Context, proof string, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, proofTime)
	defer cancel()
	began := time.Now()
	pace := func(waited time.Duration) time.Duration { return min(max(waited, 200*time.Millisecond), 2*time.Second) }
	wait := await.Wait{Log: s.Log, What: "the check of " + proof + " to pass", Pace: pace}
	return wait.Until(ctx, func(ctx context.Context) error {
		switch err := s.health.RunProbe(ctx, proof, s.plan); {
		case err == nil:
			s.proven = append(s.proven, proof)
			return nil
		case time.Since(began) >= patience:
			return await.Stop(err)
		default:
			return await.NotYet("%w", err)
		}
	})
}

// proveTrial makes the proofs that passed before the change.
func (s *starter) proveTrial(ctx context.Context) error {
	for _, proof := range health.ProbesOf(s.plan) {
		if slices.Contains(s.goal.Checks, proof) {
			if err := s.prove(ctx, proof, proofPatience); err != nil {
				return err
			}
		}
	}
	return nil
}

// proveHealth makes the proofs whose results may be out of date, and records them.
// It comes last, so that add-ons and the user's script never wait on it.
func (s *starter) proveHealth(ctx context.Context) error {
	s.health = s.Health(s.state.Node)
	defer s.health.Close()
	before, results := status.ReadProbes(s.Root), status.Probes{}
	for _, proof := range health.ProbesOf(s.plan) {
		fault, made := before[proof]
		results[proof] = ""
		if slices.Contains(s.proven, proof) || (made && fault == "" && len(s.decision.Restarts) == 0) {
			continue
		}
		patience := proofPatience
		if proof == health.LogsServed && !s.plan.Node.Dependencies.ServingCert { // it is only a warning
			patience = 0
		}
		if err := s.prove(ctx, proof, patience); ctx.Err() != nil {
			return err
		} else if err != nil {
			results[proof] = err.Error()
		}
	}
	results.Write(s.Root)
	if fault := results[health.LogsServed]; fault != "" {
		s.warn(fault)
		s.Host.Console("nodeagent: " + oneLine(fault))
		s.watcher.update(func() { s.watcher.unserved = !s.Root.Exists(plan.KubeletServerCert) })
	}
	if results.Fault() != "" {
		return errors.New(results.Fault())
	}
	return nil
}

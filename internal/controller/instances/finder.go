// Package instances looks up VMs for the controller. It batches and paces its calls, and touches only the cloud's API.
package instances

import (
	"context"
	"errors"
	"slices"
	"time"

	"nodeagent/internal/await"
	"nodeagent/internal/cloud"
)

// findPause is the least time between two calls to the cloud's API, however many requests the controller gets.
const findPause = 200 * time.Millisecond

// Finder asks the cloud about many VMs in one call.
type Finder struct {
	batch     int
	ask       func(ctx context.Context, providerIDs []string) []cloud.Found
	questions chan question
}

type question struct {
	providerID string
	answer     chan cloud.Found
}

// NewFinder returns a Finder that gives ask at most batch providerIDs at once. ask answers in the same order.
func NewFinder(batch int, ask func(context.Context, []string) []cloud.Found) *Finder {
	return &Finder{batch, ask, make(chan question)}
}

// Find looks up one VM, while Run runs. A nil Finder answers with an error.
func (f *Finder) Find(ctx context.Context, providerID string) cloud.Found {
	if f == nil {
		return cloud.Found{Err: errors.New("this cloud cannot be asked about a VM")}
	}
	q := question{providerID, make(chan cloud.Found, 1)}
	select {
	case f.questions <- q:
	case <-ctx.Done():
	}
	select {
	case found := <-q.answer:
		return found
	case <-ctx.Done():
		return cloud.Found{Err: errors.New("the cloud's API has not answered in time")}
	}
}

// Run answers until ctx ends. It slows down while the cloud fails or throttles.
func (f *Finder) Run(ctx context.Context) {
	for backoff := (await.Backoff{}); ; {
		questions := f.collect(ctx)
		if len(questions) == 0 {
			return
		}
		var ids []string
		for _, q := range questions {
			ids = append(ids, q.providerID)
		}
		ids = slices.Compact(slices.Sorted(slices.Values(ids)))
		began, answers := time.Now(), f.ask(ctx, ids)
		for _, q := range questions {
			q.answer <- answers[slices.Index(ids, q.providerID)]
		}
		pause := findPause - time.Since(began)
		answers = slices.DeleteFunc(answers, func(f cloud.Found) bool { return errors.Is(f.Err, cloud.ErrNotOurs) })
		if slices.ContainsFunc(answers, func(found cloud.Found) bool { return found.Err == nil }) {
			backoff.Succeeded()
		} else if len(answers) > 0 {
			pause = max(pause, backoff.Failed(answers[0].Err))
		}
		await.Sleep(ctx, pause)
	}
}

// collect waits for one question, and takes those that are waiting with it. It returns none once ctx has ended.
func (f *Finder) collect(ctx context.Context) (questions []question) {
	select {
	case q := <-f.questions:
		questions = append(questions, q)
	case <-ctx.Done():
		return nil
	}
	for len(questions) < f.batch {
		select {
		case q := <-f.questions:
			questions = append(questions, q)
		default:
			return questions
		}
	}
	return questions
}

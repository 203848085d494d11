package instances

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"nodeagent/internal/cloud"
)

func TestOnlyTheCloudsOwnFailuresSlowTheQuestions(t *testing.T) {
	for answer, slows := range map[error]bool{cloud.NotOurs("other://vm"): false, errors.New("throttled"): true} {
		synctest.Test(t, func(t *testing.T) {
			f := NewFinder(1, func(context.Context, []string) []cloud.Found { return []cloud.Found{{Err: answer}} })
			go f.Run(t.Context())
			const questions = 20
			began := time.Now()
			for range questions {
				f.Find(t.Context(), "vm")
			}
			if took := time.Since(began); (took > questions*findPause) != slows {
				t.Errorf("%v: they took %v", answer, took)
			}
		})
	}
}
